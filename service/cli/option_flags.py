"""A flag for each option of a route, in groups, with the common ones first."""

import argparse
import re
import typing
from typing import Any

from pydantic.fields import FieldInfo

from fitline.options import AppendOptions, FitOptions, Options, PredictOptions

_GROUPS = {
    "common options": (
        "target formula name features exclude test_size interval keep explain level group"
    ),
    "columns and terms": (
        "missing categorical numeric weight_column weights_last degree interactions log_target "
        "fit_intercept timezone invalid_rows unseen_levels"
    ),
    "kinds of model": "loss positive exposure_column group_by shrink absorb",
    "penalties and bounds": "ridge tune_ridge lasso tune_lasso standardize non_negative bounds",
    "validation": "cv split time_column refit seed",
    "standard errors": "robust_errors cluster hac_lags covariance",
    "updating and keeping": "half_life from_version keep_versions keep_sample",
    "reading the file": (
        "source columns header separator encoding sheet decimal thousands date_format "
        "missing_values not_missing ignore_suffixes last_row row_names"
    ),
    "solver": "solver learning_rate max_iterations tolerance history device",
}
# What is in quotes comes from the user's own data, and is matched only to be passed over.
_ADVICE = re.compile(r"(?<!\w)'[^']*'|(?<!\S)(?P<name>[a-z_]+)=(?P<value>true\b|false\b)?")
# These are the commands' own arguments.
_POSITIONAL = ("model", "hypotheses")


def add_options(parser: argparse.ArgumentParser, kind: type[Options]) -> None:
    """The service checks their values."""
    left = {name: field for name, field in kind.model_fields.items() if name not in _POSITIONAL}
    parser.set_defaults(option_names=list(left))
    for title, names in [*_GROUPS.items(), ("more options", " ".join(left))]:
        group = parser.add_argument_group(title)
        for name in filter(left.__contains__, names.split()):
            settings = _settings(left.pop(name), is_list=name in kind.list_options())
            group.add_argument(f"--{name.replace('_', '-')}", default=None, **settings)


def with_flags(message: str) -> str:
    """The service advises `log_target=true`, where a shell needs `--log-target`."""
    fields = FitOptions.model_fields | AppendOptions.model_fields | PredictOptions.model_fields

    def flag(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"] or ""
        if name not in fields:
            return found[0]
        dashed = name.replace("_", "-")
        action = _settings(fields[name], is_list=False).get("action")
        if action is None:
            return f"--{dashed}={value}"
        if value == "false" and action is argparse.BooleanOptionalAction:
            return f"--no-{dashed}"
        return f"--{dashed}" if value == "true" else found[0]

    return _ADVICE.sub(flag, message)


def _settings(field: FieldInfo, *, is_list: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "help": (field.description or "").replace("%", "%%").replace("`", "")
    }
    if field.annotation is bool and not field.default:
        return settings | {"action": "store_true"}
    if field.annotation in (bool, bool | None):
        return settings | {"action": argparse.BooleanOptionalAction}
    if is_list:
        return settings | {"action": "extend", "nargs": "+", "metavar": "VALUE"}
    for kind in (field.annotation, *typing.get_args(field.annotation)):
        if typing.get_origin(kind) is typing.Literal:
            choices = typing.get_args(kind)
            # Marks such as the comma cannot be told from the commas between choices.
            return settings | {"choices": choices, "metavar": "MARK" if "," in choices else None}
    return settings | {"metavar": "VALUE"}
