"""Open Inference Protocol v2 over REST, with the binary tensor extension."""

from functools import partial
from importlib.metadata import version as installed_version
from typing import Annotated, Any

from fastapi import APIRouter, Path, Response

from fitline import media
from fitline.options import PredictOptions
from service.features.health import check_ready
from service.features.predict.answering import Writer, answer
from service.features.v2.members import LENGTH_HEADER, given_options, json_length
from service.features.v2.outputs import BINARY, write_tensors
from service.http.call import OPAQUE, Call, CurrentCall
from service.http.documenting import ANY_OBJECT, also_returns, takes_json
from service.model.predictor import Predictor
from service.tables.formats.tensors import InferRequest
from service.tables.limits import check_body_size
from service.tables.options import read_options
from service.tables.payload import Payload
from service.tables.request import RowRequest

router = APIRouter(tags=["Open Inference Protocol"])

_MODEL, _VERSION = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
INFER_ROUTES = (f"{_MODEL}/infer", f"{_VERSION}/infer")

Name = Annotated[str, Path(examples=["demo"])]
Version = Annotated[str, Path(examples=["1"], description="A number or an alias.")]

_TENSOR = {
    "type": "object",
    "required": ["name", "shape", "datatype"],
    "properties": {
        "name": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer"}},
        "datatype": {"type": "string"},
        "data": {"type": "array", "items": {}},
        "parameters": ANY_OBJECT,
    },
}
_INFER: dict[str, Any] = {
    "responses": also_returns(BINARY),
    "openapi_extra": takes_json(
        {
            "type": "object",
            "required": ["inputs"],
            "properties": {
                "id": {"type": "string"},
                "inputs": {"type": "array", "items": _TENSOR},
                "outputs": {"type": "array", "items": ANY_OBJECT},
                "parameters": ANY_OBJECT,
            },
        },
        {"inputs": [{"name": "X", "shape": [2, 1], "datatype": "FP64", "data": [10, 20]}]},
    ),
}


@router.get("/v2")
@router.get("/v2/", include_in_schema=False)
async def server_metadata() -> dict[str, Any]:
    extensions = ["binary_tensor_data"]
    return {"name": "fitline", "version": installed_version("fitline"), "extensions": extensions}


@router.get("/v2/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/v2/health/ready")
async def server_ready(call: CurrentCall) -> dict[str, bool]:
    check_ready(call)
    return {"live": True, "ready": True}


def _options(name: str, version: str | None, given: dict[str, Any]) -> PredictOptions:
    given["model"] = name if version is None else f"{name}@{version}"
    return read_options(PredictOptions, given)


async def _find(call: Call, name: str, version: str | None) -> Predictor:
    services, reference = call.services, _options(name, version, {}).model
    return (await services.cache.get_soon(reference, services.lookups))[0]


@router.get(f"{_MODEL}/ready")
async def model_ready(call: CurrentCall, name: Name) -> dict[str, Any]:
    return {"name": (await _find(call, name, None)).name, "ready": True}


@router.get(f"{_VERSION}/ready")
async def version_ready(call: CurrentCall, name: Name, version: Version) -> dict[str, Any]:
    return {"name": (await _find(call, name, version)).name, "ready": True}


@router.get(_MODEL)
async def model_metadata(call: CurrentCall, name: Name) -> dict[str, Any]:
    return _metadata(await _find(call, name, None))


@router.get(_VERSION)
async def version_metadata(call: CurrentCall, name: Name, version: Version) -> dict[str, Any]:
    return _metadata(await _find(call, name, version))


def _metadata(predictor: Predictor) -> dict[str, Any]:
    schema = predictor.schema
    inputs = [{"name": "X", "datatype": "FP64", "shape": [-1, len(schema.inputs)]}]
    kinds = schema.kinds | {each.name: each.kind for each in schema.extras}
    if set(kinds.values()) & {"category", "date"}:
        types = {"category": "BYTES", "date": "BYTES", "boolean": "BOOL"}
        inputs = [
            {"name": name, "datatype": types.get(kinds.get(name, ""), "FP64"), "shape": [-1]}
            for name in schema.inputs
        ]
    return {
        "name": predictor.name,
        "versions": [str(predictor.version)],
        "platform": "fitline",
        "inputs": inputs,
        "outputs": [{"name": "predictions", "datatype": "FP64", "shape": [-1]}],
    }


# The gateway answers these directly, unless there is a query string to refuse.
@router.post(INFER_ROUTES[0], **_INFER)
async def infer_newest(call: CurrentCall, name: Name) -> Response:
    """Predict from the input `X`, or from one input for each feature."""
    return await infer(call, name, None)


@router.post(INFER_ROUTES[1], **_INFER)
async def infer_version(call: CurrentCall, name: Name, version: Version) -> Response:
    return await infer(call, name, version)


async def infer(call: Call, name: str, version: str | None) -> Response:
    # The usual client sends no Content-Type, so only the length header tells the two forms apart.
    payload = await call.payload(
        content_type=OPAQUE if LENGTH_HEADER in call.headers else media.JSON
    )
    return await answer(call, payload, partial(_read, call, name, version))


def _read(
    call: Call, name: str, version: str | None, payload: Payload
) -> tuple[RowRequest[PredictOptions], Writer]:
    length = json_length(call.headers.get(LENGTH_HEADER), payload.body.size)
    check_body_size(length, True, call.services.settings)
    request = InferRequest(payload.body, length, call.workspace)
    options = _options(name, version, given_options(request.document))
    return RowRequest(options, request.table), partial(write_tensors, request.document)
