"""The client for a Fitline service, and the types that go over the wire."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fitline.client import AsyncClient, Client
    from fitline.errors import (
        AccessError,
        ConflictError,
        FitlineError,
        InvalidRequestError,
        NotFoundError,
        UnavailableError,
    )
    from fitline.results import Prediction

__all__ = [
    "AccessError",
    "AsyncClient",
    "Client",
    "ConflictError",
    "FitlineError",
    "InvalidRequestError",
    "NotFoundError",
    "Prediction",
    "UnavailableError",
]


def __getattr__(name: str) -> Any:
    # On demand, since the server imports the wire types but needs neither httpx nor the client.
    if name not in __all__:
        raise AttributeError(f"module 'fitline' has no attribute {name!r}")
    module = "errors" if name.endswith("Error") else "results" if name == "Prediction" else "client"
    return getattr(importlib.import_module(f"fitline.{module}"), name)
