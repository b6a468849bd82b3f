"""The model that Triton's Python backend loads: one NumPy call for each dynamic batch."""

import json

import numpy as np
import triton_python_backend_utils as triton
from numpy_models import load  # Copied beside this file.


class TritonPythonModel:
    def initialize(self, arguments):
        self.names = [each["name"] for each in json.loads(arguments["model_config"])["input"]]
        _, self.predict = load(f"{arguments['model_repository']}/model.npz")

    def execute(self, requests):
        batches = []
        for name in self.names:
            parts = [triton.get_input_tensor_by_name(each, name).as_numpy() for each in requests]
            batches.append(parts[0] if len(parts) == 1 else np.concatenate(parts))
        predictions, responses, start = self.predict(*batches)[:, None], [], 0
        for part in parts:
            tensor = triton.Tensor("predictions", predictions[start : start + len(part)])
            responses.append(triton.InferenceResponse([tensor]))
            start += len(part)
        return responses
