"""A request's real peak is within what it claimed, or it is refused before the work."""

import io
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from fitline import media
from tests import forking
from tests.operations import peaks
from tests.tables import workbook

MIB = 1 << 20
BUDGET = 512 * MIB
# What a process's first request costs, whatever it is: threads, caches and compiled statements.
FIRST_REQUEST_BYTES = 24 * MIB


def numbers(rng, rows, width):
    values = rng.normal(size=(width + 1, rows)).round(3)
    return dict(zip([*(f"c{j}" for j in range(width)), "y"], values, strict=True))


def levels(rng, rows, count):
    return numbers(rng, rows, 2) | {"g": np.char.add("s", rng.integers(0, count, rows).astype(str))}


def text(rng, rows, width):
    return {k: np.char.add("$", abs(v).astype(str)) for k, v in numbers(rng, rows, width).items()}


SHAPES = {
    "tall": lambda rng: numbers(rng, rng.integers(300_000, 400_000), 10),
    "narrow": lambda rng: numbers(rng, rng.integers(1_000_000, 1_500_000), 1),
    "square": lambda rng: numbers(rng, rng.integers(1500, 2000), 900),
    "wide": lambda rng: numbers(rng, 6, rng.integers(10_000, 15_000)),
    "levels": lambda rng: levels(rng, 150_000, rng.integers(20_000, 30_000)),
    "some levels": lambda rng: levels(rng, 200_000, rng.integers(100, 120)),
    "text": lambda rng: text(rng, rng.integers(100_000, 150_000), 4),
    "sheet": lambda rng: numbers(rng, rng.integers(3000, 4000), 10),
}


def written(columns, form):
    table, stream = pa.table(columns), io.BytesIO()
    if form == media.CSV:
        pyarrow.csv.write_csv(table, stream)
    elif form == media.PARQUET:
        pq.write_table(table, stream)
    elif form == media.ARROW_STREAM:
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
    elif form == media.NPY:
        np.save(stream, np.column_stack(list(columns.values())))
    elif form == media.XLSX:
        return workbook(table.to_pydict())
    elif form == media.NDJSON:
        return pl.from_arrow(table).write_ndjson().encode()
    else:
        return orjson.dumps({"records": table.to_pylist()})
    return stream.getvalue()


@pytest.fixture
def call(tmp_path):
    # Its imports are done before the fork: code is part of the process, not of a request.
    context = forking.context()

    def measured(route, body=b"", form=media.JSON, accept="*/*", **query):
        (file := tmp_path / "body").write_bytes(body)
        headers = {"content-type": form, "accept": accept}
        store = f"sqlite:///{tmp_path}/store.db"
        with ProcessPoolExecutor(1, context) as pool:
            work = pool.submit(peaks.measure, store, BUDGET, route, query, headers, file)
            status, reply, claimed, grown = work.result()
        print(f"{route} {query}: {status}, claimed {claimed // MIB}, grew {grown // MIB} MiB")
        assert status in (200, 201) or b"needs" in reply, reply
        if grown > claimed + FIRST_REQUEST_BYTES:
            overruns.append(f"{route} {query} claimed {claimed // MIB} and took {grown // MIB} MiB")
        return status

    overruns = []
    yield measured
    assert not overruns


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        *[("tall", form) for form in (media.CSV, media.PARQUET, media.NDJSON)],
        *[("narrow", form) for form in (media.CSV, media.ARROW_STREAM)],
        *[("wide", form) for form in (media.CSV, media.PARQUET, media.JSON, media.NDJSON)],
        *[("square", media.CSV), ("levels", media.PARQUET), ("some levels", media.JSON)],
        *[("text", media.CSV), ("sheet", media.XLSX)],
    ],
    ids=lambda value: value[-12:],
)
def test_routes_that_take_rows(call, shape, form):
    body = written(SHAPES[shape](np.random.default_rng(list(shape.encode()))), form)

    assert call("POST /fit", body, form, target="y", name="m") == 201
    assert call("POST /predict", body, form, model="m", explain=True) == 200
    assert call("POST /evaluate", body, form, model="m") == 200
    if shape != "levels":
        call("POST /models/m/append", body, form)


@pytest.mark.parametrize("order", "CF")
def test_a_wide_npy_is_read_within_its_claim(call, order):
    table, stream = np.random.default_rng(0).normal(size=(9000, 1001)), io.BytesIO()
    np.save(stream, np.asarray(table, order=order))
    few = written(numbers(np.random.default_rng(1), 50, 1000), media.NPY)

    assert call("POST /fit", few, media.NPY, name="m", ridge=1) == 201
    assert call("POST /evaluate", stream.getvalue(), media.NPY, model="m") == 200


def test_options_that_take_more(call):
    body = written(numbers(np.random.default_rng(1), 4000, 500), media.NPY)

    for options in ({"cv": 5, "test_size": 0.2}, {"tune_ridge": True}, {"robust_errors": True}):
        assert call("POST /fit", body, media.NPY, name="m", **options) == 201
    for route in ("summary", "report", "export"):
        assert call(f"GET /models/m/{route}") == 200
    rows = written(numbers(np.random.default_rng(2), 4000, 499), media.NPY)
    assert (
        call("POST /predict", rows, media.NPY, media.CSV, model="m", interval="prediction") == 200
    )


@pytest.mark.parametrize(
    ("shape", "options"),
    [((4000, 500), {"tune_lasso": True}), ((100, 1500), {"lasso": 0.01, "ridge": 100})],
)
def test_a_lasso_stays_within_its_claim(call, shape, options):
    body = written(numbers(np.random.default_rng(1), *shape), media.NPY)

    assert call("POST /fit", body, media.NPY, name="m", **options) == 201


@pytest.mark.parametrize(
    ("shape", "levels", "options"),
    [
        ((600_000, 2), 60_000, {"absorb": ["a", "b"], "cluster": ["a", "b"]}),
        ((100_000, 2), 1400, {"absorb": ["a", "b"]}),
        ((50_000, 100), 20_000, {"absorb": "a", "cluster": "b"}),
    ],
)
def test_effects_and_clusters_stay_within_their_claim(call, shape, levels, options):
    rng = np.random.default_rng(1)
    keys = dict(zip("ab", rng.integers(levels, size=(2, shape[0])), strict=True))
    body = written(numbers(rng, *shape) | keys, media.PARQUET)

    assert call("POST /fit", body, media.PARQUET, target="y", name="m", **options) == 201
    assert call("GET /models/m/summary") == 200


def test_sparse_rows_and_their_long_replies(call):
    X = sparse.random_array((20_000, 20_000), density=0.001, format="csr", rng=0)

    def body(X, **more):
        parts = {key: getattr(X, key) for key in ("shape", "indptr", "indices", "data")}
        return orjson.dumps({"X_sparse": parts, **more}, option=orjson.OPT_SERIALIZE_NUMPY)

    assert call("POST /fit", body(X, y=X.sum(axis=1), ridge=1, name="m")) == 201
    assert call("POST /predict", body(X[:300], model="m", explain=True)) == 200


def test_sorting_splitting_and_ranking_stay_within_their_claims(call):
    rng = np.random.default_rng(0)
    columns = dict(zip("abcy", rng.normal(size=(4, 1_000_000)), strict=True))
    stream = io.BytesIO()
    pq.write_table(pa.table(columns | {"t": rng.integers(0, 300_000, 1_000_000)}), stream)
    rows, options = (stream.getvalue(), media.PARQUET), {"target": "y", "time_column": "t", "cv": 3}

    assert call("POST /fit", *rows, name="m", split="forward", **options) == 201
    assert call("POST /fit", *rows, name="n", features="a", test_size=0.2, **options) == 201
    assert call("POST /evaluate/models", *rows, models=["m", "n"]) == 200
