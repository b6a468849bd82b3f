"""FastAPI and a scikit-learn pipeline that takes raw records, fitted to the working folder's rows.

It passes arrays, since a pipeline of data frames is several times as slow for one row.
"""

from datetime import datetime

import numpy as np
import pandas as pd
import sklearn
from fastapi import FastAPI
from pydantic import BaseModel
from scipy.interpolate import CubicSpline
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from benchmarks.adapters.uvicorn_app import serve

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
app, rows = FastAPI(), pd.read_parquet("rows.parquet")
stores = {name: code for code, name in enumerate(sorted(rows.store.unique()))}
# SplineTransformer has no natural spline.
spline = CubicSpline(np.quantile(rows.temp, np.linspace(0, 1, 5)), np.eye(5)[:, 1:], 0, "natural")


class Record(BaseModel):
    price: float
    store: str
    temp: float
    t: datetime


class PredictRequest(BaseModel):
    model: str
    records: list[Record]


def _array(records):
    return np.array(
        [
            (r.price, r.temp, stores[r.store], 24 * r.t.weekday() + r.t.hour, r.t.month)
            for r in records
        ]
    )


def _numbers(X):
    by_store = np.log(X[:, :1]) * (X[:, 2:] == np.arange(len(stores)))
    return np.hstack([by_store, spline(X[:, 1])])


steps = [
    ("numbers", FunctionTransformer(_numbers), slice(3)),
    ("levels", OneHotEncoder(drop="first", sparse_output=False), slice(2, 5)),
]
pipeline = make_pipeline(ColumnTransformer(steps), LinearRegression())
pipeline.fit(_array(rows.itertuples()), np.log(rows.y))


@app.get("/ready")
async def ready():
    return True


@app.post("/predict")
async def predict(request: PredictRequest) -> dict[str, list[float]]:
    return {"predictions": np.exp(pipeline.predict(_array(request.records))).tolist()}


if __name__ == "__main__":
    serve(app)
