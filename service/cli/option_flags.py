"""A flag for each option of a route, in groups, with the common ones first."""

import argparse
import typing
from typing import Any

from pydantic.fields import FieldInfo

from fitline.options import Options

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
    if typing.get_origin(field.annotation) is typing.Literal:
        return settings | {"choices": typing.get_args(field.annotation)}
    return settings | {"metavar": "VALUE"}
