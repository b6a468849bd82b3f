"""mosec, with one worker that reads and writes JSON through orjson."""

import sys

import mosec
import numpy as np
import orjson

from benchmarks.adapters.serving import HOST, PORT, trained_model

_LARGEST_BODY = 128 << 20
_TIMEOUT_MS = 30_000


class Regression(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.estimator = trained_model()

    def deserialize(self, data):
        return orjson.loads(data)

    def forward(self, data):
        return {"predictions": self.estimator.predict(np.array(data["X"]))}

    def serialize(self, data):
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    sys.argv += [f"--address={HOST}", f"--port={PORT}", "--log-level=error"]
    sys.argv += [f"--max-request-size={_LARGEST_BODY}", f"--timeout={_TIMEOUT_MS}"]
    server = mosec.Server()
    server.append_worker(Regression)
    server.run()
