"""MLServer with its own scikit-learn runtime, inferring in the server's process."""

import json
import os
import sys
from pathlib import Path

import joblib

from benchmarks.adapters.serving import HOST, PORT, trained_model

SETTINGS = {
    "host": HOST,
    "http_port": PORT,
    "grpc_port": 0,
    "metrics_endpoint": None,
    "parallel_workers": 0,
    "gzip_enabled": False,
    "debug": False,  # Which also turns the access log off.
}
MODEL = {
    "name": "model",
    "implementation": "mlserver_sklearn.SKLearnModel",
    "parameters": {"uri": "model.joblib"},
}

if __name__ == "__main__":
    joblib.dump(trained_model(), "model.joblib")
    Path("settings.json").write_text(json.dumps(SETTINGS))
    Path("model-settings.json").write_text(json.dumps(MODEL))
    mlserver = Path(sys.executable).with_name("mlserver")
    os.execv(mlserver, [mlserver, "start", "."])
