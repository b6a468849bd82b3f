"""The plain app: FastAPI, Pydantic lists and scikit-learn.

Its routes are async, which spares each request a trip to a thread and is the faster way here.
"""

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.linear_model import LinearRegression

from benchmarks.adapters.keeping import describe, keep, models
from benchmarks.adapters.uvicorn_app import serve

app = FastAPI()


class FitRequest(BaseModel):
    X: list[list[float]]
    y: list[float]


class PredictRequest(BaseModel):
    model: str
    X: list[list[float]]


class Predictions(BaseModel):
    predictions: list[float]


@app.get("/ready")
async def ready():
    return True


@app.post("/fit")
async def fit(request: FitRequest, name: str = "model"):
    keep(name, LinearRegression().fit(np.array(request.X), np.array(request.y)))
    return describe(models[name], len(request.y))


@app.post("/predict")
async def predict(request: PredictRequest) -> Predictions:
    return Predictions(predictions=models[request.model].predict(np.array(request.X)).tolist())


if __name__ == "__main__":
    serve(app)
