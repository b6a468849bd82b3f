"""JSON Schema as client generators can use it: one type for each field, and no surprises."""

import re
from typing import Any

Schema = dict[str, Any]

_NULL = {"type": "null"}
# Fewer than `re.escape` escapes, since JavaScript refuses an escaped space.
_SPECIAL = re.compile(r"[.^$*+?()[\]{}|\\]")
_INT32_MAX = 2**31 - 1


def plain(schema: Schema, *, nullable: bool = True) -> Schema:
    """A request's fields are not `nullable`: the way to leave one unset is to leave it out."""
    schema = {key: value for key, value in schema.items() if key != "title"}
    if "anyOf" in schema:
        [kind] = [each for each in schema.pop("anyOf") if each != _NULL]
        schema = plain(kind | schema, nullable=nullable)
        # A missing object is left out of a reply, not null.
        return schema | (
            {"type": [schema["type"], "null"]} if nullable and "type" in schema else {}
        )
    # Generators make a field with a default required, or send the default with every call.
    if (default := schema.pop("default", None)) not in (None, ""):
        note = f"Default: {str(default).lower()}."
        schema["description"] = f"{schema.get('description', '')} {note}".lstrip()
    # They name a constant after each value, and punctuation gives them no name.
    if not all(str(value).isidentifier() for value in schema.get("enum", ())):
        escaped = (_SPECIAL.sub(r"\\\g<0>", value) for value in schema.pop("enum"))
        schema["pattern"] = f"^({'|'.join(escaped)})$"
    if schema.get("type") == "number":
        schema["format"] = "double"
    elif schema.get("type") == "integer":
        schema["format"] = "int32" if schema.get("maximum", 1e99) <= _INT32_MAX else "int64"
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = plain(schema[key], nullable=nullable)
    if fields := schema.get("properties"):
        schema["properties"] = {k: plain(v, nullable=nullable) for k, v in fields.items()}
    return schema
