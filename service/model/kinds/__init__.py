"""The kinds of model. A new one is a module here with a `KIND`, and its name in `Spec.kind`."""

from functools import cache
from importlib import import_module

from service.model.kinds.least_squares import Kind
from service.model.spec import KindName


@cache
def kind_named(name: KindName) -> Kind:
    """Imported on first use, so that a server pays only for the kinds that it meets."""
    kind: Kind = import_module(f"{__name__}.{name}").KIND
    return kind
