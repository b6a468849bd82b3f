"""BentoML, with one worker and its access log and metrics off."""

import os
import sys
from pathlib import Path

import bentoml
import numpy as np

from benchmarks.adapters.serving import HOST, PORT, trained_model


@bentoml.service(workers=1, logging={"access": {"enabled": False}}, metrics={"enabled": False})
class Regression:
    def __init__(self):
        self.estimator = trained_model()

    @bentoml.api
    async def predict(self, X: np.ndarray) -> np.ndarray:
        return self.estimator.predict(X)


if __name__ == "__main__":
    os.environ["BENTOML_HOME"] = str(Path.cwd())
    program, service = Path(sys.executable).with_name("bentoml"), f"{__spec__.name}:Regression"
    os.execv(program, [program, "serve", service, "--host", HOST, "--port", str(PORT)])
