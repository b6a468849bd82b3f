"""Becomes NVIDIA's `tritonserver`, which the PyTriton wheel holds, with only its HTTP port open."""

import os
import sys
import sysconfig
from pathlib import Path

_PACKAGES = Path(sysconfig.get_path("purelib"))
_TRITON = _PACKAGES / "pytriton" / "tritonserver"
_LIBRARIES = _PACKAGES / "nvidia_pytriton.libs"


def _link_backend(folder):
    """The wheel has a stub for each Python, and the backend looks for one beside itself."""
    folder.mkdir(parents=True)
    stubs = _TRITON / "python_backend_stubs" / sysconfig.get_python_version()
    for file in [*(_TRITON / "backends" / "python").iterdir(), *stubs.iterdir()]:
        (folder / file.name).symlink_to(file)


if __name__ == "__main__":
    Path("models").mkdir()
    _link_backend(Path("backends", "python"))
    options = {
        "model-repository": Path("models").resolve(),
        "model-control-mode": "explicit",
        "backend-directory": Path("backends").resolve(),
        "http-address": "127.0.0.1",
        "http-port": os.environ["PORT"],
        "http-thread-count": len(os.sched_getaffinity(0)),
        "allow-grpc": "false",
        "allow-metrics": "false",
        "allow-sagemaker": "false",
        "allow-vertex-ai": "false",
        "log-info": "false",
        "exit-timeout-secs": 1,
    }
    variables = {
        # The stub takes its packages from the first Python on the path, and needs NumPy 1.
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{sysconfig.get_config_var('LIBDIR')}:{_LIBRARIES}",
    }
    server = _TRITON / "bin" / "tritonserver"
    arguments = [f"--{name}={value}" for name, value in options.items()]
    os.execve(server, [server, *arguments], os.environ | variables)
