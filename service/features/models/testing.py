"""The route that tests hypotheses about a model's coefficients."""

from fastapi import APIRouter, Response

from fitline import media, replies
from fitline.options import HypothesisOptions
from service.features.models.loading import load_for_inference
from service.http.call import CurrentCall
from service.http.documenting import takes_options
from service.http.parameters import Reference
from service.http.reply import Reply, dumps
from service.model.kinds import kind_named
from service.runtime.settings import MIB
from service.tables.formats import json_scan
from service.tables.options import read_options

router = APIRouter(tags=["Models"], prefix="/models")

# Of a matrix with a line for each hypothesis and a column for each term.
_COPIES = 6


@router.post(
    "/{ref}/test",
    response_model=replies.HypothesisTest,
    openapi_extra=takes_options(HypothesisOptions, {"hypotheses": ["intercept = 0"]}),
)
async def test_hypotheses(call: CurrentCall, ref: Reference) -> Response:
    """Test linear statements about the coefficients, one by one and together."""
    payload = await call.payload(content_type=media.JSON, limit=MIB)
    document = json_scan.parse(payload.body, {}) if payload.body.size else {}
    options = read_options(HypothesisOptions, document, payload.pairs)

    def work() -> Reply:
        model = load_for_inference(call, ref, "This test")
        cells = len(options.hypotheses) * len(model.parameters.theta)
        call.workspace.reserve(8 * _COPIES * cells, "This test")
        return Reply(dumps(kind_named(model.spec.kind).test(model, options)))

    return await call.run(call.services.reads, work)
