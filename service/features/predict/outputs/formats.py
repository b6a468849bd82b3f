"""A prediction as the reply that the caller accepts."""

from collections.abc import Iterator
from itertools import chain

from fitline import media
from service.features.predict.outputs.document import PredictionJson
from service.features.predict.outputs.tables import write_npy, write_table
from service.http.downloads import as_download
from service.http.reply import SENT_BYTES, Headers, Reply, timing_header
from service.model.prediction import PREDICTIONS, Output, Prediction
from service.runtime.notices import Notice
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from solvers.linalg.threads import checkpoint

OFFERS = (media.JSON, media.NPY, media.ARROW_STREAM, media.ARROW_FILE, media.PARQUET, media.CSV)
# Measured. A cell is held as a number and as text, in more than one copy.
_CELL_BYTES = 120
_COLUMN_BYTES = {media.JSON: 1000, media.NPY: 1000, media.PARQUET: 6000}
_ARROW_COLUMN_BYTES = 4000
# Parquet holds a note on each column of each batch until the file ends.
_PARQUET_NOTE_BYTES = 1000


def write_reply(
    media_type: str, prediction: Prediction, workspace: Workspace, watch: Stopwatch
) -> Reply:
    outputs = claimed_outputs(prediction, media_type, workspace, watch)
    if media_type == media.JSON:
        document = PredictionJson(prediction, outputs, workspace)
        pieces, size = document.finish(timing := watch.report())
    else:
        if media_type == media.NPY:
            header, spool = write_npy(prediction, outputs, workspace)
        else:
            header, spool = b"", write_table(prediction, outputs, media_type, workspace)
        pieces, size, timing = (
            chain([header], spool.pieces(SENT_BYTES)),
            len(header) + spool.size,
            watch.report(),
        )
    content_type = media_type + "; charset=utf-8" if media_type == media.CSV else media_type
    headers = prediction_headers(prediction.predictor.reference, prediction.notices(), timing)
    return Reply.of_pieces(
        pieces, size, content_type, headers + as_download("predictions", media_type)
    )


def prediction_headers(model: str, notices: list[Notice], timing: dict[str, float]) -> Headers:
    headers = [(b"fitline-model", model.encode()), timing_header(timing)]
    if notices:
        headers.append((b"fitline-warnings", ", ".join(each["code"] for each in notices).encode()))
    return headers


def claimed_outputs(
    prediction: Prediction, media_type: str, workspace: Workspace, watch: Stopwatch
) -> Iterator[Output]:
    column = _COLUMN_BYTES.get(media_type, _ARROW_COLUMN_BYTES)
    for output in prediction.outputs(workspace, watch):
        checkpoint.get()()
        column += _PARQUET_NOTE_BYTES if media_type == media.PARQUET else 0
        needed = len(output) * (column + _CELL_BYTES * len(output[PREDICTIONS]))
        workspace.reserve_at_least(needed, "The reply")
        yield output
