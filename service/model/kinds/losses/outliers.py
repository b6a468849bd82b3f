"""The rows that Huber's loss trusted least."""

from functools import partial
from typing import Any

import numpy as np

from service.design.matrix import Design
from service.design.rows.chunks import FILE_ROWS, Chunk
from service.design.rows.dataset import Dataset
from solvers.linalg.arrays import Floats
from solvers.losses.huber import Huber

MOST_OUTLIERS = 100
_Found = list[tuple[float, int]]


def outliers(rows: Dataset, loss: Huber, theta: Floats) -> list[dict[str, Any]]:
    """Worst first. Rows are counted from 1 in the table as it was sent, as errors count them."""
    task = partial(_furthest, rows.design, theta, loss.cutoff)
    found = rows.reduce_chunks(task, lambda left, right: _worst(left + right), (1, 1 << 16))
    return [
        {**_place(rows, number), "residual": residual, "weight": loss.cutoff / abs(residual)}
        for residual, number in found
    ]


def _place(rows: Dataset, number: int) -> dict[str, Any]:
    file, row = divmod(number, FILE_ROWS)
    return {"file": rows.files[file], "row": row} if rows.files else {"row": row}


def _furthest(design: Design, theta: Floats, cutoff: float, _: int, chunk: Chunk) -> _Found:
    assert chunk.numbers is not None
    residuals = design.target(chunk) - design.times(theta)(chunk.values, design.codes(chunk))
    far = np.flatnonzero(np.abs(residuals) > cutoff)
    if len(far) > MOST_OUTLIERS:
        far = far[np.argpartition(-np.abs(residuals[far]), MOST_OUTLIERS)[:MOST_OUTLIERS]]
    return _worst(list(zip(residuals[far].tolist(), chunk.numbers[far].tolist(), strict=True)))


def _worst(found: _Found) -> _Found:
    return sorted(found, key=lambda each: (-abs(each[0]), each[1]))[:MOST_OUTLIERS]
