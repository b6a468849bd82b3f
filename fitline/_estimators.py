"""A fitted scikit-learn regressor as the body of a plain import."""

import warnings
from typing import Any

from fitline.errors import InvalidRequestError

_PROBES = 16


def _refusal(estimator: Any, reason: str) -> InvalidRequestError:
    return InvalidRequestError(
        None,
        "invalid_input",
        f"This {type(estimator).__name__} cannot be imported: {reason}. Give an export, or a "
        "fitted linear regressor of scikit-learn's with one output and no link function.",
    )


def plain_import(estimator: Any) -> dict[str, Any]:
    import numpy as np

    if not hasattr(estimator, "__sklearn_tags__") or isinstance(estimator, type):
        raise _refusal(estimator, "it is not a scikit-learn model")
    if estimator.__sklearn_tags__().estimator_type != "regressor":
        raise _refusal(estimator, "it is not a regressor")
    if (found := getattr(estimator, "coef_", None)) is None:
        raise _refusal(estimator, "it is not fitted, or has no coefficients of its own")
    slopes = np.asarray(found.toarray() if hasattr(found, "toarray") else found, float).ravel()
    if len(slopes) != getattr(estimator, "n_features_in_", len(slopes)):
        raise _refusal(estimator, "it has several outputs")
    names = getattr(estimator, "feature_names_in_", [f"x{j}" for j in range(len(slopes))])
    return {
        "features": list(names),
        "coefficients": slopes.tolist(),
        "intercept": _intercept(estimator, slopes),
    }


def _intercept(estimator: Any, slopes: Any) -> float:
    """From its predictions, which alone show a link function, or an intercept about a centre."""
    import numpy as np

    rows = np.random.default_rng(0).normal(size=(_PROBES, len(slopes)))
    # Each row moves the linear part by about 1, where a link's curve is plain.
    rows /= np.where(slopes, np.abs(slopes), 1.0) * len(slopes) ** 0.5
    rows[0] = 0.0
    with warnings.catch_warnings(action="ignore"):  # The rows have no column names.
        predicted = np.asarray(estimator.predict(rows), float).ravel()
    if not np.allclose(predicted, predicted[0] + rows @ slopes, rtol=1e-9, atol=1e-6):
        raise _refusal(estimator, "its predictions are not a straight line in its features")
    return float(predicted[0])
