"""Giving a running Triton a model from `adapters/numpy_models.py`."""

import os
import shutil

import numpy as np

from benchmarks.harness.environments import ADAPTERS

NAME = "Triton"
_CONFIG = """
backend: "python"
max_batch_size: 100000
output { name: "predictions", data_type: TYPE_FP64, dims: 1 }
dynamic_batching {}
"""


def load(server, name, model, inputs):
    """`inputs` is an example: a matrix of numbers or of text for each. Each core gets a copy."""
    folder = server.folder / "models" / name
    (folder / "1").mkdir(parents=True, exist_ok=True)
    shutil.copy(ADAPTERS / "triton_model.py", folder / "1" / "model.py")
    shutil.copy(ADAPTERS / "numpy_models.py", folder / "1")
    np.savez(folder / "model.npz", **model)
    cores = len(os.sched_getaffinity(server.child.pid))
    lines = [_CONFIG, f"instance_group {{ kind: KIND_CPU, count: {cores} }}"]
    for key, values in inputs.items():
        datatype = "TYPE_FP64" if values.dtype == float else "TYPE_STRING"
        lines.append(f'input {{ name: "{key}", data_type: {datatype}, dims: {values.shape[1]} }}')
    (folder / "config.pbtxt").write_text("\n".join(lines))
    server.post(f"/v2/repository/models/{name}/load", b"{}")
