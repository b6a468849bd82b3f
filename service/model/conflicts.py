"""Options that cannot work together. They are refused before a row is read, and never ignored."""

from itertools import product
from typing import Any

from fitline.options import FitOptions
from service.model.kinds import kind_named
from service.model.kinds.least_squares import Kind
from service.model.spec import kind_for
from service.runtime.errors import UnusableError

# Every kind of model takes the options that are not here.
_PARTICULAR = Kind.takes | {
    *("lasso", "tune_lasso", "non_negative", "bounds", "group_by", "shrink", "absorb"),
    *("loss", "positive", "exposure_column"),
}
_DEFAULTS = {name: field.default for name, field in FitOptions.model_fields.items()}
# An option, and the other option with any value that it needs.
_NEEDS: dict[str, tuple[str, Any]] = {
    "shrink": ("group_by", None),
    "refit": ("test_size", None),
    "positive": ("loss", "logistic"),
    "exposure_column": ("loss", "poisson"),
}
_SPLITTING = ("cv", "tune_lasso", "test_size")
_TWO_ERRORS = "each chooses the standard errors"
_FADED = "those errors are not defined for faded rows"
_PAIRS = {
    ("lasso", "tune_lasso"): "the second picks the first",
    ("cluster", "hac_lags"): _TWO_ERRORS,
    ("cluster", "robust_errors"): _TWO_ERRORS,
    ("hac_lags", "robust_errors"): _TWO_ERRORS,
    ("cluster", "half_life"): _FADED,
    ("hac_lags", "half_life"): _FADED,
    **dict.fromkeys(
        product(("hac_lags", "robust_errors"), ("ridge", "tune_ridge")),
        "ridge leaves no standard errors",
    ),
}
# These ask for nothing when false or empty, although their default is to be left out.
_OFF_WHEN_FALSE = ("robust_errors", "standardize", "bounds")


def changed_options(options: FitOptions) -> set[str]:
    """Generated clients send defaults back, so an option at its default was not asked for."""
    values = vars(options)
    return {
        name
        for name in options.model_fields_set
        if values[name] != _DEFAULTS[name] and (values[name] or name not in _OFF_WHEN_FALSE)
    }


def conflict(first: str, second: str, reason: str = "") -> UnusableError:
    because = f": {reason}" if reason else ""
    detail = f"{first} and {second} cannot be used together{because}. Leave one of them out."
    return UnusableError("conflicting_option", detail)


def check_options(options: FitOptions) -> None:
    changed = changed_options(options)
    if "split" in changed and changed.isdisjoint(_SPLITTING):
        needs = f"split={options.split} needs cv or test_size"
        detail = f"{needs}. Give one of them too, or leave split out."
        raise UnusableError("conflicting_option", detail)
    if _PARTICULAR.isdisjoint(changed) and "refit" not in changed:
        return
    for name in sorted(changed & _NEEDS.keys()):
        other, value = _NEEDS[name]
        if other not in changed or value not in (None, getattr(options, other)):
            needed = other if value is None else f"{other}={value}"
            detail = f"{name} needs {needed}. Give that too, or leave {name} out."
            raise UnusableError("conflicting_option", detail)
    for pair, reason in _PAIRS.items():
        if changed.issuperset(pair):
            raise conflict(*pair, reason)
    if options.solver == "closed_form" and "learning_rate" in changed:
        raise conflict("solver=closed_form", "learning_rate", "the closed form takes no steps")
    if "cluster" in changed and changed.isdisjoint(_SPLITTING):
        for name in sorted(changed & {"ridge", "tune_ridge", "lasso", "non_negative", "bounds"}):
            reason = "there are no standard errors, and no cv or test_size to keep clusters whole"
            raise conflict(name, "cluster", reason)
    name, chosen_by = kind_for(options)
    kind = kind_named(name)
    for other in sorted((changed & _PARTICULAR) - kind.takes - {chosen_by}):
        raise conflict(_as_given(options, chosen_by), _as_given(options, other))
    kind.check_options(options)


def _as_given(options: FitOptions, name: str) -> str:
    return f"{name}={getattr(options, name)}" if name in ("loss", "solver", "device") else name
