"""What the docs say cannot go together. It knows nothing of the service's own rules."""

from itertools import product

LASSO = "lasso tune_lasso non_negative bounds"
DESCENT = "descent learning_rate tolerance"
# No option on the left goes with any on the right.
APART = [
    (LASSO, f"{DESCENT} max_iterations robust_errors hac_lags group_by absorb tune_ridge loss"),
    ("scaled", f"{DESCENT} max_iterations robust_errors hac_lags group_by absorb", "loss"),
    ("lasso", "tune_lasso"),
    ("group_by", f"{DESCENT} max_iterations history loss tune_ridge absorb"),
    ("group_by", "cluster hac_lags robust_errors exposure_column positive"),
    ("shrink", "ridge"),
    ("cluster", "hac_lags robust_errors half_life"),
    ("hac_lags", "robust_errors half_life ridge tune_ridge"),
    ("absorb", f"{DESCENT} max_iterations history half_life loss exposure_column positive"),
    ("absorb", "fit_intercept tune_ridge"),
    ("loss", "tune_ridge half_life solver learning_rate tolerance history"),
    ("ridge", "tune_ridge"),
    ("robust_errors", "ridge tune_ridge"),
    ("closed_form", "learning_rate"),
]
# The option behind each word above that is not one itself.
NAMED = {"descent": "solver", "closed_form": "solver", "scaled": "standardize"}


def conflicts(options):
    """Each conflict among the options, as the names that its refusal must mention."""
    given = {name for name, value in options.items() if value is not False} | (
        {"fit_intercept"} & options.keys()
    )
    if "solver" in given:
        given.add("closed_form" if options["solver"] == "closed_form" else "descent")
    if "standardize" in given and given & {"ridge", "tune_ridge"}:
        given.add("scaled")
    found = [
        (NAMED.get(first, first), NAMED.get(second, second))
        for left, right, *unless in APART
        for first, second in product(left.split(), right.split())
        if {first, second} <= given and given.isdisjoint(unless)
    ]
    loss, splits = options.get("loss"), given & {"cv", "test_size", "tune_lasso"}
    penalties = given & {*LASSO.split(), "ridge", "tune_ridge"}
    in_order = "split" in given and splits
    cases = {
        ("refit", "test_size"): "refit" in given and "test_size" not in given,
        ("split", "cv"): "split" in given and not splits,
        ("shrink", "group_by"): "shrink" in given and "group_by" not in given,
        ("positive", "loss"): "positive" in given and loss != "logistic",
        ("exposure_column", "loss"): "exposure_column" in given and loss != "poisson",
        ("log_target", "loss"): "log_target" in given and loss in ("logistic", "poisson"),
        # Every unit has rows from the first day to the last.
        ("cluster", "split"): in_order and options.get("cluster") == ["unit"],
        **{(name, "cluster"): "cluster" in given and not splits for name in penalties},
    }
    return found + [names for names, holds in cases.items() if holds]
