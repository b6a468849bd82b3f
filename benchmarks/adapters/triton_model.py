"""The model that Triton's Python backend loads: one product for each dynamic batch."""

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, _):
        rows = np.load("rows.npy")
        design = np.column_stack([np.ones(len(rows)), rows[:, :-1]])
        theta = np.linalg.lstsq(design, rows[:, -1], rcond=None)[0]
        self.intercept, self.slopes = theta[0], theta[1:, None]

    def execute(self, requests):
        inputs = [triton.get_input_tensor_by_name(each, "X").as_numpy() for each in requests]
        batch = inputs[0] if len(inputs) == 1 else np.concatenate(inputs)
        predictions, responses, start = batch @ self.slopes + self.intercept, [], 0
        for X in inputs:
            tensor = triton.Tensor("predictions", predictions[start : start + len(X)])
            responses.append(triton.InferenceResponse([tensor]))
            start += len(X)
        return responses
