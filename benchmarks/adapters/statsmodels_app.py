"""statsmodels behind FastAPI: npy in, and prediction intervals out as an Arrow stream."""

import io

import numpy as np
import pyarrow as pa
from fastapi import FastAPI, Request, Response

from benchmarks.adapters.statsmodels_fits import intervals
from benchmarks.adapters.uvicorn_app import serve

app = FastAPI()
models = {}


async def _rows(request):
    return np.load(io.BytesIO(await request.body()))


@app.get("/ready")
async def ready():
    return True


@app.post("/fit")
async def fit(request: Request, name: str):
    rows = await _rows(request)
    models[name], _ = intervals.prepare(rows[:, :-1], rows[:, -1])


@app.post("/predict")
async def predict(request: Request, model: str):
    lower, upper = intervals(models[model], await _rows(request)).T
    table = pa.table({"predictions": (lower + upper) / 2, "lower": lower, "upper": upper})
    with pa.ipc.new_stream(reply := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    return Response(reply.getvalue())


if __name__ == "__main__":
    serve(app)
