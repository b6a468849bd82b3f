"""The options that a formula stands in for."""

from dataclasses import replace
from typing import Any, TypeVar

from fitline.options import DesignOptions
from service.design.language.expanding import has_intercept
from service.design.language.parsing import parse
from service.runtime.errors import UnusableError
from service.tables.cells.zones import zone_named
from service.tables.request import RowRequest

Chosen = TypeVar("Chosen", bound=DesignOptions)

_INSTEAD = {
    "target": "Name the target before the ~",
    "features": "List the features after the ~",
    "degree": "Write poly(x, 2) in the formula",
    "interactions": "Write a:b in the formula",
    "log_target": "Write log(y) before the ~",
    "fit_intercept": "Write + 0 in the formula",
    "absorb": "List every absorbed column after the |",
}


def with_formula_options(request: RowRequest[Chosen]) -> RowRequest[Chosen]:
    """Set the target, and whatever else the formula says that an option could have."""
    options, fields = request.options, type(request.options).model_fields
    zone_named(options.timezone)
    if options.formula is None:
        return request
    parsed = parse(options.formula)
    said: dict[str, Any] = {
        "log_target": parsed.log_target,
        "fit_intercept": has_intercept(parsed.terms),
    }
    if parsed.absorb:
        if "absorb" not in fields:
            detail = "A formula's | stands for absorb, which only a fit takes. Leave that part out."
            raise UnusableError("conflicting_option", detail)
        said["absorb"] = list(parsed.absorb)
    for name, remedy in _INSTEAD.items():
        # A fit's reply echoes what the formula said, and a caller may send that back.
        agrees = name not in fields or vars(options)[name] in (fields[name].default, said.get(name))
        if not agrees and (name != "absorb" or parsed.absorb):
            detail = f"formula and {name} cannot be used together. {remedy}, and leave {name} out."
            raise UnusableError("conflicting_option", detail)
    return replace(request, options=options.model_copy(update=said | {"target": parsed.target}))
