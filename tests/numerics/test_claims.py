"""Each route's peak of arrays and objects is within the memory that it claimed."""

import asyncio
import tracemalloc

import httpx
import numpy as np
import orjson
import pytest

from fitline import media
from service.app import in_process
from service.runtime.budgets import Budget
from solvers.linalg import threads
from tests.oracles import npy
from tests.servers import expect, refusal

MIB = 2**20
# Batches in flight, whose size does not depend on the request, are not claimed.
BUFFERS = 24 * MIB


@pytest.fixture(autouse=True)
def one_thread_for_factoring(monkeypatch):
    """BLAS's threads allocate nothing that is traced, and on busy cores they spin for seconds."""
    monkeypatch.setattr(threads, "_THREADED_TERMS", np.inf)


def dense(rows, terms, tie=None):
    table = np.random.default_rng(0).normal(size=(rows, terms + 1))
    if tie is not None:
        table[:, 1] = table[:, 0] + tie * table[:, 1]
    return media.NPY, npy(table), npy(table[:300, :-1]), {}


def levels(rows, zips):
    rng = np.random.default_rng(0)
    lines = [
        f"s{code % 5},z{code % zips},{y:.3f},{code % 7}"
        for code, y in enumerate(rng.normal(size=rows))
    ]
    header = "state,zip,y,x\n"
    query = {"target": "y", "features": ["state", "zip", "x"]}
    return media.CSV, header + "\n".join(lines), header + "\n".join(lines[:300]), query


def scattered(rows, terms, each=8):
    rng = np.random.default_rng(0)

    def matrix(count):
        indices = np.arange(count * each) * 7919 % terms
        parts = {
            "indptr": np.arange(count + 1) * each,
            "indices": indices,
            "data": values[: count * each],
        }
        return {"X_sparse": parts | {"shape": [count, terms]}}

    values, options = rng.normal(size=rows * each), orjson.OPT_SERIALIZE_NUMPY
    labelled = matrix(rows) | {"y": rng.normal(size=rows)}
    return (
        media.JSON,
        *(orjson.dumps(body, option=options) for body in (labelled, matrix(min(rows, 300)))),
        {},
    )


SHAPES = {
    "tall": lambda: dense(200_000, 20),
    "square": lambda: dense(1500, 800),
    "ill-conditioned": lambda: dense(1500, 800, 1e-5),
    "nearly collinear": lambda: dense(1500, 800, 1e-9),
    "wide": lambda: dense(30, 20_000),
    "nested levels": lambda: levels(4000, 1000),
    "sparse": lambda: scattered(3000, 1000),
}
OPTIONS = [
    {"cv": 3},
    {"tune_ridge": True, "fit_intercept": False},
    {"robust_errors": True, "half_life": 5000},
]


def serve(use, **settings):
    """In this process, where allocations can be traced."""

    async def run():
        async with in_process(**settings) as app:
            transport = httpx.ASGITransport(app)
            await use(httpx.AsyncClient(transport=transport, base_url="http://test"))

    original = threads.thread_count()
    try:
        asyncio.run(run())
    finally:
        threads.set_thread_count(original)


@pytest.mark.parametrize(
    ("shape", "options"),
    [*((shape, {}) for shape in SHAPES), *(("nested levels", each) for each in OPTIONS)],
    ids=str,
)
def test_peaks_are_within_claims(shape, options, monkeypatch):
    kind, labelled, unlabelled, design = SHAPES[shape]()
    claims, try_take = [], Budget.try_take
    bounded = {"interval": "confidence", "invalid_rows": "return_null"}
    steps = [
        ("/fit", labelled, design | options | {"name": "m"}),
        ("/models/m/summary", None, {}),
        ("/predict", unlabelled, {"model": "m"} | bounded),
        ("/models/m/append", labelled, {}),
        ("/predict", unlabelled, {"model": "m", "explain": True}),
        ("/evaluate", labelled, {"model": "m"}),
        ("/compare", labelled, design | {"max_iterations": 2, "learning_rate": 1e-6}),
    ]

    def recording(budget, *arguments):
        taken = try_take(budget, *arguments)
        claims.append(budget.used if budget._resource == "memory" else 0)
        return taken

    async def use(http):
        http.headers["Content-Type"] = kind
        for path, content, query in steps[: 4 if options else None]:
            claims[:] = [0]
            tracemalloc.start()
            try:
                method = "POST" if content else "GET"
                reply = await http.request(method, path, content=content, params=query)
                # The client's own copies of the reply are not the service's.
                peak = tracemalloc.get_traced_memory()[1] - 2 * len(reply.content)
            finally:
                tracemalloc.stop()
            assert reply.is_success or reply.json()["code"] == "no_intervals", reply.text
            assert peak <= max(claims) + BUFFERS, path

    monkeypatch.setattr(Budget, "try_take", recording)
    serve(use)


def test_a_model_of_few_rows_and_many_terms_has_a_summary_in_a_small_budget():
    async def use(http):
        headers = {"Content-Type": media.NPY}
        expect(await http.post("/fit?name=m", content=dense(30, 20_000)[1], headers=headers), 201)
        assert len(expect(await http.get("/models/m/summary"), 200)["estimates"]) == 20_001

    serve(use, memory_bytes="200MiB")


def test_a_fallback_that_would_pass_the_budget_is_refused():
    async def use(http):
        http.headers["Content-Type"] = media.CSV
        _, content, _, query = levels(40_000, 600)
        expect(await http.post("/fit", content=content, params=query), 201)
        # The first fold has all but faded away, and so the rows are made dense for QR.
        faded = query | {"cv": 2, "half_life": 25, "split": "last"}
        refusal(await http.post("/fit", content=content, params=faded), 413, "memory_limit", "QR")

    serve(use, memory_bytes="110MiB")


def test_a_wide_fit_that_is_refused_names_a_solver_that_fits_the_budget():
    async def use(http):
        http.headers["Content-Type"] = media.CSV
        _, content, _, query = levels(12_000, 3000)
        response = await http.post("/fit", content=content, params=query)
        refusal(response, 413, "memory_limit", "solver=gradient_descent")
        leaner = query | {"solver": "gradient_descent"}
        expect(await http.post("/fit", content=content, params=leaner), 201)

    serve(use, memory_bytes="100MiB")
