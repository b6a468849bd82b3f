"""The pandas app: FastAPI, pandas and scikit-learn, on raw bodies in any table format."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
from fastapi import FastAPI, Request, Response, UploadFile
from sklearn import metrics

from benchmarks.adapters.keeping import keep, models
from benchmarks.adapters.pandas_model import TableModel, write_csv
from benchmarks.adapters.uvicorn_app import serve

app = FastAPI()
# scikit-learn cannot update a fit, so an append needs the old rows.
training_rows = {}

_METRICS = {
    "mse": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "median_absolute_error": metrics.median_absolute_error,
    "max_error": metrics.max_error,
    "r2": metrics.r2_score,
    "explained_variance": metrics.explained_variance_score,
}


def _read_npy(body):
    # Labelled rows have one column more than the model's 20 features.
    return pd.DataFrame(np.load(io.BytesIO(body)), copy=False).rename(columns={20: "y"})


_READERS = {
    "csv": lambda body, engine: pd.read_csv(io.BytesIO(body), engine=engine),
    "values": lambda body, engine: pd.read_csv(io.BytesIO(body), sep="\t", engine=engine),
    "ndjson": lambda body, _: pd.read_json(io.BytesIO(body), lines=True, engine="pyarrow"),
    "json": lambda body, _: pd.DataFrame(json.loads(body)["records"]),
    "npy": lambda body, _: _read_npy(body),
    "parquet": lambda body, _: pd.read_parquet(pa.BufferReader(body)),
    "file": lambda body, _: pa.ipc.open_file(body).read_pandas(),
    "stream": lambda body, _: pa.ipc.open_stream(body).read_pandas(),
    "sheet": lambda body, _: pd.read_excel(io.BytesIO(body), engine="calamine"),
}


async def _frame(request):
    body, media_type = await request.body(), request.headers["content-type"]
    if compression := request.headers.get("content-encoding"):
        body = pa.input_stream(pa.py_buffer(body), compression=compression).read()
    reader = next(reader for ending, reader in _READERS.items() if media_type.endswith(ending))
    return reader(body, request.query_params.get("engine", "pyarrow"))


def _fitted(name, frame, **options):
    keep(name, TableModel(frame, **options))
    return Response(json.dumps(models[name].description))


@app.get("/ready")
async def ready():
    return True


@app.post("/fit")
async def fit(
    request: Request,
    name: str = "model",
    alpha: float = 0.0,
    solver: str = "cholesky",
    tol: float = 1e-4,
    keep_rows: bool = False,
):
    frame = await _frame(request)
    if keep_rows:
        training_rows[name] = frame
    return _fitted(name, frame, alpha=alpha, solver=solver, tol=tol)


@app.post("/fit/form")
async def fit_form(file: UploadFile, engine: str):
    return _fitted("model", pd.read_csv(file.file, engine=engine))


@app.post("/models/{name}/append")
async def append(request: Request, name: str):
    return _fitted("appended", pd.concat([training_rows[name], await _frame(request)]))


@app.post("/evaluate")
async def evaluate(request: Request, model: str):
    frame = await _frame(request)
    actual, predicted = frame["y"].to_numpy(), models[model].predict(frame)
    return {"metrics": {name: float(score(actual, predicted)) for name, score in _METRICS.items()}}


@app.post("/predict")
async def predict(request: Request, model: str = "model"):
    predictions, reply = models[model].predict(await _frame(request)), io.BytesIO()
    accept = request.headers.get("accept", "")
    if accept.endswith("csv"):
        write_csv(predictions, reply)
    elif accept.endswith("parquet"):
        pd.DataFrame({"prediction": predictions}).to_parquet(reply)
    elif accept.endswith("npy"):
        np.save(reply, predictions)
    else:
        return {"predictions": predictions.tolist()}
    return Response(reply.getvalue())


if __name__ == "__main__":
    serve(app)
