"""Gaps in the rows of a model that imputes. A number's stays NaN until a term fills it."""

import numpy as np

from service.design.columns.schema import MISSING_LEVEL, Schema
from service.design.rows.chunks import Chunk


def name_gaps(chunk: Chunk, schema: Schema) -> None:
    """Give each gap in a category the level `(missing)`."""
    values, levels = chunk.values, dict(chunk.levels)
    for position, labels in chunk.levels.items():
        if position < len(schema.features) and (gaps := np.isnan(values[:, position])).any():
            values = values.copy("K") if values is chunk.values else values
            values[gaps, position], levels[position] = len(labels), [*labels, MISSING_LEVEL]
    chunk.values, chunk.levels = values, levels
