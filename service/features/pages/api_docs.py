"""The schema as /docs shows it."""

from typing import Any

from fitline import media

_WITH_A_FILE = ("/fit", "/predict")


def with_file_pickers(document: dict[str, Any]) -> dict[str, Any]:
    """A second entry for some routes, since a body's other types hide in a menu.

    The page drops `#file` from the address that it calls.
    """
    paths = {}
    for path, operations in document["paths"].items():
        paths[path] = operations
        if path in _WITH_A_FILE:
            paths[f"{path}#file"] = {"post": _with_a_file(operations["post"])}
    return document | {"paths": paths}


def _with_a_file(operation: dict[str, Any]) -> dict[str, Any]:
    form = {media.MULTIPART: operation["requestBody"]["content"][media.MULTIPART]}
    return operation | {
        "operationId": f"{operation['operationId']}_file",
        "summary": f"{operation['summary']} with a file",
        "description": "The same route, with its rows in a CSV, Excel, Parquet or other file.",
        "requestBody": {"required": True, "content": form},
    }
