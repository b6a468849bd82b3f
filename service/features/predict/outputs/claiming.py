"""Claiming the memory that it takes to write a prediction's outputs."""

from collections.abc import Iterator

from fitline import media
from service.model.prediction import PREDICTIONS, Output, Prediction
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from solvers.linalg.threads import checkpoint

# Measured. A cell is held as a number and as text, in more than one copy.
_CELL_BYTES = 120
_COLUMN_BYTES = {media.JSON: 1000, media.NPY: 1000, media.PARQUET: 6000}
_ARROW_COLUMN_BYTES = 4000
# Parquet holds a note on each column of each batch until the file ends.
_PARQUET_NOTE_BYTES = 1000


def claimed_outputs(
    prediction: Prediction, media_type: str, workspace: Workspace, watch: Stopwatch
) -> Iterator[Output]:
    column = _COLUMN_BYTES.get(media_type, _ARROW_COLUMN_BYTES)
    for output in prediction.outputs(workspace.settings, watch):
        checkpoint.get()()
        column += _PARQUET_NOTE_BYTES if media_type == media.PARQUET else 0
        needed = len(output) * (column + _CELL_BYTES * len(output[PREDICTIONS]))
        workspace.reserve_at_least(needed, "The reply")
        yield output
