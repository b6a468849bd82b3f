"""Settings, with the command line laid over the environment."""

import os
import sys
from typing import Any

from pydantic import ValidationError

from service.runtime.settings import Settings


def load_settings(**flags: Any) -> Settings:
    """Flags go into the environment, where worker processes will find them too."""
    if not hasattr(os, "sysconf"):
        sys.exit(
            "Fitline's server does not run on Windows. Run it in WSL or Docker. "
            "The client, and the commands that call a server, need neither."
        )
    os.environ.update({f"FITLINE_{k.upper()}": str(v) for k, v in flags.items() if v is not None})
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        sys.exit(f"FITLINE_{str(fault['loc'][0]).upper()}: {fault['msg']}.")
