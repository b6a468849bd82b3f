"""OpenAPI for routes that read their own bodies, which FastAPI cannot see into."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fitline import media
from fitline.options import LabelledOptions, Options
from fitline.replies import Problem
from service.web.access import PROBES

# Marks a route that reads options from its query string and its body together.
OPTIONS_KEY = "x-options"
_REFERENCE = "#/components/schemas/{model}"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_BINARY_TYPES = (media.NPY, media.ARROW_STREAM, media.ARROW_FILE, media.PARQUET, media.XLSX)
_CELL = {"type": ["number", "string", "boolean", "null"]}


def _list_of(items: dict[str, Any], description: str = "") -> dict[str, Any]:
    return {"type": "array", "items": items} | ({"description": description} if description else {})


_ROWS = {
    "X": _list_of(_list_of(_CELL), "A list of rows, such as `[[1, 2], [3, 4]]`."),
    "records": _list_of({"type": "object", "additionalProperties": _CELL}, "Rows as objects."),
    "X_sparse": {
        "type": "object",
        "description": "Rows in compressed sparse row form.",
        "required": ["shape", "indptr", "indices", "data"],
        "properties": {
            **{key: _list_of({"type": "integer"}) for key in ("shape", "indptr", "indices")},
            "data": _list_of({"type": "number"}),
        },
    },
}
_LABELS = {
    "y": _list_of({"type": ["number", "null"]}, "The target, one for each row."),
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


def reference(name: str) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=name)}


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
    content = {media.JSON: {"schema": schema, "example": example}}
    return {"requestBody": {"required": True, "content": content}, "parameters": list(parameters)}


def also_returns(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {kind: _BINARY for kind in media_types if kind != media.JSON}}}


def build_document(app: FastAPI, extra: list[type[BaseModel]]) -> dict[str, Any]:
    document = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        # Relative, so that "Try it out" works behind a proxy with any prefix.
        servers=[{"url": "."}],
    )
    wanted: Any = [(model, "validation") for model in (Problem, *extra)]
    defined = models_json_schema(wanted, ref_template=_REFERENCE)[1]["$defs"]
    schemas = document["components"]["schemas"] = defined | document["components"]["schemas"]
    queries = {}
    for model in extra:
        if issubclass(model, Options):
            schema = schemas.pop(model.__name__)
            schema["properties"] = {k: _plain(v) for k, v in schema["properties"].items()}
            queries[model.__name__] = [_query(*item) for item in schema["properties"].items()]
            rows = _ROWS | (_LABELS if issubclass(model, LabelledOptions) else {})
            properties = rows | schema["properties"]
            schemas[body_name(model)] = schema | {
                "title": body_name(model),
                "properties": properties,
            }
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    problem = {"content": {media.PROBLEM: {"schema": reference("Problem")}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation.setdefault("parameters", []).extend(
                queries.get(operation.pop(OPTIONS_KEY, 0), ())
            )
            for parameter in operation["parameters"]:
                # "Try it out" fills a field from `example`, but not from the schema's `examples`.
                for example in parameter["schema"].pop("examples", ()):
                    parameter["example"] = example
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = problem | {"description": "Refused; `detail` says why."}
            operation["responses"]["503"] = problem | {"description": "Retry after `Retry-After`."}
            operation["security"] = [] if path in PROBES else [{}, {"key": []}]
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """One type for each field, so that generated clients stay plain."""
    schema = {key: value for key, value in schema.items() if value is not None}
    return dict(schema.pop("anyOf", [{}])[0] | schema)


def _query(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    # With a default here, "Try it out" would send it, and clash with the body's value.
    bare = {k: v for k, v in schema.items() if k not in ("default", "description", "title")}
    return {
        "name": name,
        "in": "query",
        "description": schema.get("description", ""),
        "schema": bare,
    }
