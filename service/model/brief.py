"""What a listing shows of a version."""

from typing import Any


def brief_of(description: dict[str, Any]) -> dict[str, Any]:
    metrics, options, target = (description[key] for key in ("metrics", "options", "target"))
    log_target = options.get("log_target", False)
    test, cv = ((metrics.get(part) or {}).get("rmse") for part in ("test", "cv"))
    units = "probability" if options.get("loss") == "logistic" else target
    return {
        **{key: description[key] for key in ("model", "name", "version", "created_at")},
        "target": target,
        "rows": description["rows"],
        "term_count": len(description["terms"]),
        "r2": metrics["train"]["r2"],
        "fit_intercept": options.get("fit_intercept", True),
        "log_target": log_target,
        "pseudo_r2": metrics["train"].get("pseudo_r2"),
        **{f"{part}_auc": (metrics.get(part) or {}).get("auc") for part in ("test", "cv")},
        "test_rmse": test,
        "test_units": None if test is None else units,
        "cv_rmse": cv,
        "cv_units": None if cv is None else f"log({target})" if log_target else units,
    }
