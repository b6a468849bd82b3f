"""statsmodels behind FastAPI: npy in, and a summary, intervals or a pickle out."""

import io
import json
import pickle

import numpy as np
import pyarrow as pa
from fastapi import FastAPI, Request, Response

from benchmarks.adapters.keeping import keep, models
from benchmarks.adapters.statsmodels_fits import intervals, ols
from benchmarks.adapters.uvicorn_app import serve

app = FastAPI()


async def _rows(request):
    return np.load(io.BytesIO(await request.body()))


@app.get("/ready")
async def ready():
    return True


@app.post("/fit")
async def fit(request: Request, name: str):
    rows = await _rows(request)
    result = ols(rows[:, :-1], rows[:, -1])
    # These need the rows, which are dropped so that the model is small enough to store.
    _ = result.scale, result.rsquared_adj, result.f_pvalue, result.aic
    result.remove_data()
    keep(name, result)


@app.get("/models/{name}/summary")
async def summary(name: str):
    """Only figures that Fitline's summary has: `summary()` would add residual tests."""
    result = models[name]
    columns = result.params, result.bse, result.tvalues, result.pvalues, *result.conf_int().T
    keys = "estimate", "std_error", "t", "p_value", "lower", "upper"
    rows = [dict(zip(keys, row, strict=True)) for row in np.column_stack(columns).tolist()]
    overall = {"adjusted_r2": result.rsquared_adj, "f_p_value": result.f_pvalue, "aic": result.aic}
    return Response(json.dumps({"estimates": rows} | overall))


@app.get("/models/{name}/export")
async def export(name: str):
    return Response(pickle.dumps(models[name]))


@app.post("/import")
async def import_model(request: Request, name: str):
    keep(name, pickle.loads(await request.body()))


@app.post("/predict")
async def predict(request: Request, model: str):
    lower, upper = intervals(models[model], await _rows(request)).T
    table = pa.table({"predictions": (lower + upper) / 2, "lower": lower, "upper": upper})
    with pa.ipc.new_stream(reply := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    return Response(reply.getvalue())


if __name__ == "__main__":
    serve(app)
