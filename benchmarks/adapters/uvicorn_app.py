"""Running an app on uvicorn at its fastest. The constant reply must not load scikit-learn."""

import os

import uvicorn


def serve(app):
    port = int(os.environ["PORT"])
    uvicorn.run(app, host="127.0.0.1", port=port, access_log=False, lifespan="off")
