"""Tests of the caller's hypotheses, one by one and together."""

from typing import Any

import numpy as np

from fitline.options import HypothesisOptions
from service.model.hypotheses import read_hypothesis
from service.model.model import Model
from service.model.scoring import defined
from service.model.summary import EXACT_FIT, as_rows, error_type, estimate_columns, sandwich_notices
from service.runtime.errors import ConflictError, UnusableError, quote
from solvers.inference.estimates import CANCELLED
from solvers.inference.intervals import Inference
from solvers.inference.wald import dependence_among
from solvers.linalg.arrays import Floats, Indices, Matrix
from solvers.linalg.threads import blas_threads, checkpoint, factoring_threads


def check_hypotheses(
    model: Model, options: HypothesisOptions, inference: Inference | None = None
) -> dict[str, Any]:
    """A kind that is not least squares gives its own `inference`."""
    description, texts = model.description, options.hypotheses
    mix, values = _statements(model, texts)
    inference = inference or model.table_inference
    if obstacle := model.why_no_inference(inference) or model.why_no_sandwich():
        raise ConflictError("no_tests", f"This model has no standard errors. {obstacle.reason}")
    wald = model.wald(inference)
    with np.errstate(all="ignore"), blas_threads(factoring_threads(model.system.rank)):
        if not (estimable := wald.estimable(mix)).all():
            raise UnusableError(
                "not_estimable",
                f"The training rows cannot decide {quote(texts[estimable.argmin()])}, because "
                "its terms are constant or collinear. /summary shows which have an estimate.",
            )
        found = mix @ np.array([description["intercept"], *description["coefficients"]])
        errors = wald.std_errors(mix)
        columns = estimate_columns(
            inference.df, options.level, found, errors, values, exact=inference.is_exact
        )
        chosen = _independent(mix, values, texts)
        joint = wald.test(mix[chosen], (found - values)[chosen])
    return {
        "model": description["model"],
        "level": options.level,
        **error_type(model),
        "estimates": as_rows("hypothesis", texts, columns),
        "df": joint.df,
        "f_statistic": defined(joint.f_statistic),
        "p_value": defined(joint.p_value),
        "warnings": [EXACT_FIT] * inference.is_exact + sandwich_notices(model, inference, joint),
    }


def _statements(model: Model, texts: list[str]) -> tuple[Matrix, Floats]:
    from scipy import sparse

    terms = model.description["terms"]
    places: dict[str, int | None] = {"intercept": 0} if model.reports_intercept else {}
    for place, name in enumerate(terms, 1):
        places[name] = None if name in places else place
    entries, values = [], []
    for line, text in enumerate(texts):
        checkpoint.get()()
        try:
            weights, value = read_hypothesis(text, places)
        except UnusableError as error:
            raise error.within(f"Hypothesis {quote(text)}") from None
        entries += [(weight, line, place) for place, weight in weights.items()]
        values.append(value)
    data, *where = zip(*entries, strict=True)
    return sparse.csr_array((data, where), (len(texts), len(terms) + 1)), np.array(values)


def _independent(mix: Matrix, values: Floats, texts: list[str]) -> Indices:
    """The joint test leaves out what follows from the rest, as b = c does from a = b and a = c."""
    columns = mix[:, np.unique(mix.indices)].toarray().T
    columns /= abs(columns).max(axis=1, keepdims=True)
    sizes = abs(columns).max(axis=0)
    found, values = dependence_among(columns / sizes), values / sizes
    given = values[found.independent]
    gaps = abs(values[found.dependent] - given @ found.mixture)
    if (wrong := gaps > CANCELLED * abs(given) @ abs(found.mixture)).any():
        raise UnusableError(
            "invalid_hypothesis",
            f"Hypothesis {quote(texts[found.dependent[wrong.argmax()]])} contradicts the others, "
            "so they have no joint test. Send it in a request of its own.",
        )
    return found.independent
