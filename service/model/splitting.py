"""Choosing the held-out rows and the folds that a fit's options ask for."""

import math
from contextlib import closing
from functools import partial
from typing import TypeVar

import numpy as np

from fitline.options import FitOptions
from service.design.rows.dataset import Dataset
from service.design.rows.ordering import times_of
from service.runtime.errors import UnusableError
from service.runtime.notices import Notice, notice
from solvers.linalg.arrays import Mask
from solvers.rows.splits import Folds, Holdout, TooFewUnitsError, Units

Split = TypeVar("Split", Holdout, Folds)

_TUNING_FOLDS = 5
_UNIT_BYTES_PER_ROW = 80
# A hold-out that misses its size by more than this factor is worth a warning.
_SIZE_SLACK = 1.5


def needs_time_order(options: FitOptions) -> bool:
    return options.split != "random" or bool(options.half_life) or options.hac_lags is not None


def hold_out(dataset: Dataset, options: FitOptions) -> tuple[Dataset, Dataset, list[Notice]]:
    """The training rows, the held-out ones, and any warning."""
    size, rows = options.test_size or 0, dataset.count
    # Rounded first, or 0.07 x 100 would come to 8.
    count = math.ceil(round(size * rows, 6)) if size < 1 else size
    if count != int(count) or not 0 < count < rows:
        raise UnusableError(
            "invalid_option",
            f"test_size must be a fraction below 1 or a whole count, and leave at least one of "
            f"the {rows:,} usable rows on each side.",
        )
    holdout = Holdout(rows, int(count), _seed(options))
    holdout, notices = _keeping_units(holdout, dataset, options, "test_size"), []
    if not count / _SIZE_SLACK <= holdout.size <= count * _SIZE_SLACK:
        message = (
            f"Held out {holdout.size:,} rows, not {count:,.0f}, to keep together the rows that "
            f"share a value of {_unit_options(options)}."
        )
        notices.append(notice("test_size_changed", message))
    training = dataset.subset(partial(_outside, holdout))
    return training, dataset.subset(holdout.mask, profiled=False), notices


def _outside(holdout: Holdout, start: int, stop: int) -> Mask:
    return ~holdout.mask(start, stop)


def folds_of(dataset: Dataset, options: FitOptions) -> Folds | None:
    if not (count := options.cv or _TUNING_FOLDS * options.tune_lasso):
        return None
    folds = Folds(dataset.count, count, _seed(options), options.split == "forward")
    if folds.parts > dataset.count:
        rule = "must be below" if folds.forward else "cannot exceed"
        detail = f"cv {rule} the {dataset.count:,} training rows, and it is {count}."
        raise UnusableError("invalid_option", detail)
    return _keeping_units(folds, dataset, options, f"cv={count}")


def _seed(options: FitOptions) -> int | None:
    return options.seed if options.split == "random" else None


def _unit_options(options: FitOptions) -> str:
    return " or ".join(name for name in ("cluster", "time_column") if getattr(options, name))


def _keeping_units(split: Split, dataset: Dataset, options: FitOptions, asked_by: str) -> Split:
    """Rows of one cluster, or with one time, tell too much of each other to be parted."""
    if not _unit_options(options):
        return split
    clusters = dataset.schema.positions("cluster")[:1]
    dataset.workspace.reserve(dataset.count, "Splitting the rows")
    try:
        with closing(dataset.workspace.apart()) as scratch:
            scratch.reserve(_UNIT_BYTES_PER_ROW * dataset.count, "Splitting the rows")
            keys = [dataset.gathered(dataset.key_index(position)) for position in clusters]
            if options.time_column:
                keys.append(np.unique(times_of(dataset), return_inverse=True)[1])
            return split.keeping(Units(keys))
    except TooFewUnitsError:
        remedies = ["Use fewer folds"] * isinstance(split, Folds)
        remedies += ["use split=random"] * bool(clusters and options.split != "random")
        remedies.append(f"leave out {_unit_options(options)}")
        remedy = ", or ".join(remedies)
        raise UnusableError(
            "conflicting_option",
            f"{asked_by} with split={options.split} cannot divide these rows and still keep "
            f"together those that share a value of {_unit_options(options)}. "
            f"{remedy[0].upper()}{remedy[1:]}.",
        ) from None
