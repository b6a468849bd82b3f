"""Errors on rows that a fit has not seen: a held-out set, or each fold in turn."""

import math

from fitline.options import FitOptions
from service.design.rows.dataset import Dataset
from service.model.kinds import kind_named
from service.model.scoring import Tally
from service.model.stored import Parameters
from service.runtime.errors import UnusableError
from solvers.rows.splits import Folds, Holdout


def split_rows(
    dataset: Dataset, options: FitOptions
) -> tuple[Dataset, Dataset | None, Folds | None]:
    """The training rows, any held-out ones, and any folds of the training rows."""
    seed, held, rows = options.seed if options.split == "random" else None, None, dataset.count
    if (size := options.test_size) is not None:
        # Rounded first, or 0.07 x 100 would come to 8.
        count = math.ceil(round(size * rows, 6)) if size < 1 else size
        if count != int(count) or not 0 < count < rows:
            raise UnusableError(
                "invalid_option",
                f"test_size must be a fraction below 1 or a whole count, and leave at least one of "
                f"the {rows:,} usable rows on each side.",
            )
        dataset, held = dataset.split(Holdout(rows, int(count), seed))
    if options.cv is not None and options.cv > dataset.count:
        detail = f"cv cannot exceed the {dataset.count:,} training rows."
        raise UnusableError("invalid_option", detail)
    return dataset, held, None if options.cv is None else Folds(dataset.count, options.cv, seed)


def held_out_errors(parameters: Parameters, held: Dataset) -> Tally:
    predictor = kind_named(parameters.spec.kind).predictor("", 0, parameters)
    columns = len(predictor.schema.columns)
    return held.reduce_chunks(
        lambda _, chunk: Tally.of(predictor, chunk.first_columns(columns)), Tally.add
    )
