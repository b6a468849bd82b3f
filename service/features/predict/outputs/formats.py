"""A prediction as the reply that the caller accepts."""

from itertools import chain

from fitline import media
from service.features.predict.outputs.claiming import claimed_outputs
from service.features.predict.outputs.document import PredictionJson
from service.features.predict.outputs.tables import write_npy, write_table
from service.http.reply import SENT_BYTES, Headers, Reply, timing_header
from service.model.prediction import Prediction
from service.runtime.notices import Notice
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace

OFFERS = (media.JSON, media.NPY, media.ARROW_STREAM, media.ARROW_FILE, media.PARQUET, media.CSV)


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
    return Reply.of_pieces(pieces, size, content_type, headers)


def prediction_headers(model: str, notices: list[Notice], timing: dict[str, float]) -> Headers:
    headers = [(b"fitline-model", model.encode()), timing_header(timing)]
    if notices:
        headers.append((b"fitline-warnings", ", ".join(each["code"] for each in notices).encode()))
    return headers
