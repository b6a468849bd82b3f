"""What the rows of a model of counts must hold."""

import numpy as np

from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk
from service.runtime.errors import RowError
from solvers.linalg.arrays import Mask


def check_counts(chunk: Chunk, schema: Schema, kept: Mask | None) -> None:
    """Of labelled rows, where only those that are `kept` matter."""
    negative = "a count cannot be negative. Correct it, or use another loss."
    checks = [("negative_count", chunk.y < 0, negative, schema.target)]
    for position in schema.positions("exposure_column"):
        detail = "an exposure must be above zero. Correct it, or remove the row."
        wrong = chunk.values[:, position] <= 0
        checks.append(("not_positive", wrong, detail, schema.columns[position]))
    for code, wrong, detail, column in checks:
        if (wrong := wrong if kept is None else wrong & kept).any():
            raise RowError(code, int(wrong.argmax()), detail, column)


def negative_exposures(chunk: Chunk, schema: Schema, *, remedy: str | None) -> Mask | None:
    """Of rows to predict, which may have no exposure at all. With a `remedy`, they are refused."""
    for position in schema.positions("exposure_column"):
        if (wrong := chunk.values[:, position] < 0).any():
            if remedy is None:
                return np.asarray(wrong)
            detail = f"an exposure cannot be negative. {remedy}"
            raise RowError("outside_domain", int(wrong.argmax()), detail, schema.columns[position])
    return None
