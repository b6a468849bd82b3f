"""OpenAPI for routes that read their own bodies, which FastAPI cannot see into."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from fitline import media
from fitline.options import (
    AppendOptions,
    CompareOptions,
    EvaluateModelsOptions,
    EvaluateOptions,
    FitOptions,
    LabelledOptions,
    Options,
    PredictOptions,
)
from service.http.access import PROBES
from service.http.plain_schema import Schema, plain

# Marks a route that reads options from its query string and its body together.
OPTIONS_KEY = "x-options"
_REFERENCE = "#/components/schemas/{model}"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_BINARY_TYPES = (media.NPY, media.ARROW_STREAM, media.ARROW_FILE, media.PARQUET, media.XLSX)
_NUMBER = {"type": "number"}
ANY_OBJECT = {"type": "object", "additionalProperties": True}
_OPTIONS = (
    *(FitOptions, AppendOptions, CompareOptions),
    *(PredictOptions, EvaluateOptions, EvaluateModelsOptions),
)


def reference(name: str) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=name)}


def _list_of(items: dict[str, Any], description: str = "") -> dict[str, Any]:
    return {"type": "array", "items": items} | ({"description": description} if description else {})


_ROWS = {
    "X": _list_of(_list_of(_NUMBER), "Rows of numbers, such as `[[1, 2], [3, 4]]`."),
    "records": _list_of(ANY_OBJECT, "Rows as objects, which may hold text, booleans and nulls."),
    "X_sparse": reference("SparseRows"),
}
_SPARSE_ROWS = {
    "type": "object",
    "description": "Rows in compressed sparse row form.",
    "required": ["shape", "indptr", "indices", "data"],
    "properties": {
        **{key: _list_of({"type": "integer"}) for key in ("shape", "indptr", "indices")},
        "data": _list_of(_NUMBER),
    },
}
_LABELS = {
    "y": _list_of(_NUMBER, "The target, one for each row."),
    "weights": _list_of({"type": "number", "minimum": 0}, "One for each row. 0 ignores the row."),
}
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key within 24 hours gets the first reply.",
    "schema": {"type": "string", "maxLength": 255},
}


def body_name(options: type[Options]) -> str:
    return options.__name__.replace("Options", "Request")


def takes_rows(
    options: type[Options], example: dict[str, Any], *, idempotent: bool = False
) -> dict[str, Any]:
    """A route's `openapi_extra`. `build_document` fills in the schemas."""
    file = {"type": "object", "required": ["file"], "properties": {"file": _BINARY["schema"]}}
    content = {
        media.JSON: {"schema": reference(body_name(options)), "example": example},
        media.MULTIPART: {"schema": file},
        **{kind: {"schema": {"type": "string"}} for kind in (media.CSV, media.TSV, media.NDJSON)},
        **dict.fromkeys(_BINARY_TYPES, _BINARY),
    }
    return {
        "requestBody": {"required": True, "content": content},
        "parameters": [IDEMPOTENCY_KEY] * idempotent,
        OPTIONS_KEY: options.__name__,
    }


def takes_json(schema: dict[str, Any], example: Any, *parameters: Any) -> dict[str, Any]:
    content = {media.JSON: {"schema": plain(schema), "example": example}}
    return {"requestBody": {"required": True, "content": content}, "parameters": list(parameters)}


def takes_options(options: type[Options], example: dict[str, Any]) -> dict[str, Any]:
    """For a route without rows, whose options go in a JSON body or in the query string."""
    schema = options.model_json_schema()
    queries = [_query(*item) for item in schema["properties"].items()]
    return takes_json(schema, example, *queries) | {OPTIONS_KEY: ""}


def also_returns(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {kind: _BINARY for kind in media_types if kind != media.JSON}}}


def build_document(app: FastAPI) -> dict[str, Any]:
    """Without `servers`, which depends on who asks."""
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    schemas = _replies(document["components"]["schemas"]) | {"SparseRows": plain(_SPARSE_ROWS)}
    queries = {}
    for options in _OPTIONS:
        schema = options.model_json_schema()
        queries[options.__name__] = [_query(*item) for item in schema["properties"].items()]
        rows = _ROWS | (_LABELS if issubclass(options, LabelledOptions) else {})
        schema["properties"] = rows | schema["properties"]
        schemas[body_name(options)] = plain(schema, nullable=False)
    problem = {"content": {media.PROBLEM: {"schema": reference("Problem")}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            parameters = operation.get("parameters", []) + queries.get(
                operation.pop(OPTIONS_KEY, ""), []
            )
            operation["parameters"] = list(map(_parameter, parameters))
            responses = operation["responses"]
            responses.pop("422", None)
            responses["4XX"] = problem | {"description": "Refused; `detail` says why."}
            responses["503"] = problem | {"description": "Retry after `Retry-After`."}
            operation["security"] = [] if path in PROBES else [{}, {"key": []}]
    keys = {"key": {"type": "http", "scheme": "bearer"}}
    return document | {"components": {"schemas": schemas, "securitySchemes": keys}}


def _replies(schemas: dict[str, Schema]) -> dict[str, Schema]:
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    # One type in place of a choice of two.
    fields = schemas["Predictions"]["properties"] | schemas.pop("Failure")["properties"]
    description = "The fields of a prediction, or else only `error`."
    schemas["BatchResult"] = {"type": "object", "description": description, "properties": fields}
    schemas["BatchPredictions"]["properties"]["results"] = _list_of(reference("BatchResult"))
    error = {"type": "string", "description": "On `/v2` routes: `detail` again."}
    schemas["Problem"]["properties"]["error"] = error
    return {name: plain(schema) for name, schema in schemas.items()}


def _query(name: str, schema: Schema) -> dict[str, Any]:
    return {"name": name, "in": "query", "schema": schema}


def _parameter(parameter: dict[str, Any]) -> dict[str, Any]:
    schema = plain(parameter["schema"], nullable=False)
    described = {"description": schema.pop("description")} if "description" in schema else {}
    # "Try it out" fills a field from `example`, but not from the schema's `examples`.
    example = {"example": schema.pop("examples")[0]} if "examples" in schema else {}
    return parameter | described | example | {"schema": schema}
