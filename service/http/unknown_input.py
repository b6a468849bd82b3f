"""Refusing what a route would otherwise ignore. `DELETE /models/m?version=2` must not delete m."""

from fitline import media
from service.http.access import PROBES
from service.http.call import CurrentCall
from service.http.documenting import OPTIONS_KEY
from service.runtime.errors import UnusableError
from service.tables.options import given_twice, unknown_option

# Links to pages gather tracking parameters on their way.
PAGES_TAG = "Pages"
_HINTS = {
    "delete_model": "Delete one version as DELETE /models/name@2, or all as DELETE /models/name."
}


async def refuse_unknown_input(call: CurrentCall) -> None:
    """Runs before every route. What a route takes and sends is what it declares for OpenAPI."""
    route = call.scope["route"]
    extra = route.openapi_extra or {}
    if route.response_model and call.path not in PROBES:
        call.accepted((media.JSON, *route.responses.get(200, {}).get("content", ())))
    if OPTIONS_KEY in extra:  # Its query is checked along with its body.
        return
    known = [field.alias for field in route.dependant.query_params]
    known += [each["name"] for each in extra.get("parameters", ()) if each["in"] == "query"]
    strict, hint = not (call.path in PROBES or PAGES_TAG in route.tags), _HINTS.get(route.name)
    lists = [
        f.alias for f in route.dependant.query_params if "list[" in str(f.field_info.annotation)
    ]
    seen: dict[str, str] = {}
    for key, value in call.query:
        if key not in known and strict:
            raise unknown_option(key, known, hint)
        if key in known and key not in lists and seen.setdefault(key, value) != value:
            raise given_twice(key)
    if strict and "requestBody" not in extra and await call.has_body():
        remedy = hint or "Leave it out, and put any options in the query string."
        raise UnusableError("unexpected_body", f"This route takes no body. {remedy}")
