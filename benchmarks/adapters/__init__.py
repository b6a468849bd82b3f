"""One module for each contestant. Each runs in that contestant's own environment."""

from importlib import import_module


def find(name):
    """The function that `module.function` names."""
    module, function = name.split(".")
    return getattr(import_module(f"{__name__}.{module}"), function)
