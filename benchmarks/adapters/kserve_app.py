"""KServe's REST server, predicting as its own scikit-learn server does."""

import logging

import kserve
from kserve.protocol.rest.server import RESTServer
from kserve.utils.utils import get_predict_input, get_predict_response

from benchmarks.adapters.serving import HOST, PORT, trained_model


class Regression(kserve.Model):
    def __init__(self):
        super().__init__("model")
        self.estimator, self.ready = trained_model(), True

    async def predict(self, payload, headers=None):
        predictions = self.estimator.predict(get_predict_input(payload))
        return get_predict_response(payload, predictions, self.name)


if __name__ == "__main__":
    parts = kserve.ModelServer(enable_grpc=False, enable_latency_logging=False)
    parts.register_model(Regression())
    # `ModelServer.start` would listen on every interface, and has no setting to stop that.
    server = RESTServer(
        "kserve.model_server:app", parts.dataplane, parts.model_repository_extension, PORT
    )
    server.config.host = HOST
    logging.disable(logging.INFO)
    logging.getLogger("uvicorn.access").handlers.clear()
    server.run()
