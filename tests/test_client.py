import asyncio
import gzip
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fitline
from fitline import AsyncClient, Client, media
from tests.oracles import assert_near, lstsq, theta_of

COLUMNS = ["a", "b", "c"]
HOLDERS = {
    "array": np.asarray,
    "fortran": np.asfortranarray,
    "list": np.ndarray.tolist,
    "sparse": sparse.csc_array,
    "records": lambda X: pd.DataFrame(X, columns=COLUMNS).to_dict("records"),
    "pandas": lambda X: pd.DataFrame(X, columns=COLUMNS, index=np.arange(len(X)) * 7),
    "structured": lambda X: pd.DataFrame(X, columns=COLUMNS).to_records(index=False),
    "polars": lambda X: pl.DataFrame(X, schema=COLUMNS, orient="row"),
}


@pytest.fixture
def sent():
    return []


@pytest.fixture
def client(server, sent):
    with Client(server.url, event_hooks={"request": [sent.append]}) as opened:
        yield opened


@pytest.mark.parametrize("rows", [20, 60_000])
@pytest.mark.parametrize("holder", HOLDERS)
def test_any_holder_of_rows_fits_appends_predicts_and_scores(client, name, holder, rows):
    rng, hold, half = np.random.default_rng(0), HOLDERS[holder], rows // 2
    table, weights = rng.normal(size=(rows, 4)), np.append(rng.uniform(size=half), np.ones(half))
    X, y = table[:, :3], table[:, 3]
    theta = lstsq(X, y, weights)

    client.fit(hold(X[:half]), y[:half], weights=weights[:half], name=name)
    model = client.append(name, hold(X[half:]), pd.Series(y[half:], name="other"))
    prediction, scores = client.predict(name, hold(X)), client.evaluate(name, hold(X), y.tolist())

    assert len(model.features) == 3
    assert_near(theta_of(model), theta, 1e-11)
    assert_near(np.asarray(prediction), theta[0] + X @ theta[1:], 1e-11)
    assert (prediction.model, prediction.timing.total_ms > 0) == (f"{name}@2", True)
    assert scores.metrics.mse == pytest.approx(np.mean((y - prediction.predictions) ** 2))


def test_awkward_frames_and_option_values(client, name):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4], "mixed": [1, "a", None, 2.5], "y": [2, 4, 11, 13]})
    frame["band"] = pd.cut(frame.x, [0, 2, 4])

    model = client.fit(frame, target="y", features=frame.columns[[0, 3]], name=name)

    assert (model.terms, theta_of(model).tolist()) == (["x", "band[(2, 4]]"], [0, 2, 5])


@pytest.mark.parametrize("rows", [5, 500])
def test_an_arrays_target_does_not_depend_on_its_size(client, rows):
    X = np.random.default_rng(0).normal(size=(rows, 2))

    assert client.fit(X, 3 * X[:, 0], target="price").coefficients == pytest.approx([3, 0])
    with pytest.raises(fitline.InvalidRequestError, match="Give y"):
        client.fit(X, target="price")


def test_it_picks_the_fast_format(client, sent, name):
    X = np.random.default_rng(1).normal(size=(500, 3))

    client.fit(X, X[:, 0], name=name, columns=COLUMNS, target="price")
    client.predict(name, X)
    client.predict(name, HOLDERS["polars"](X))
    client.predict(name, X[:1])

    assert [r.headers["content-type"] for r in sent] == [
        media.NPY,
        media.NPY,
        media.ARROW_STREAM,
        media.JSON,
    ]
    assert sent[1].headers["accept"] == media.NPY


def test_files_are_streamed_with_progress(client, tmp_path, name):
    content, seen = b"x,g,y\n" + b"1,a,2\n2,b,5\n3,a,4\n" * 200_000, []
    (tmp_path / "a.csv").write_bytes(content)
    (tmp_path / "b.CSV.gz").write_bytes(gzip.compress(b"id,x,g\n007,5,b\n8,,a\n"))

    model = client.fit(
        tmp_path / "a.csv", target="y", name=name, progress=lambda *step: seen.append(step)
    )
    reply = client.predict(
        name,
        str(tmp_path / "b.CSV.gz"),
        keep=["id"],
        invalid_rows="return_null",
        interval="confidence",
    )

    assert theta_of(model) == pytest.approx([1, 1, 2])
    assert (len(seen), seen[-1]) == (4, (len(content), len(content)))
    np.testing.assert_allclose([reply.predictions, reply.upper], [[8, np.nan]] * 2)
    assert (reply.kept, reply.warnings[0].code) == ({"id": ["007", "8"]}, "invalid_rows")


def test_every_other_route(client, name):
    X, y = [[1], [2], [4]], [1, 3, 4]
    client.fit(X, y, name=name)
    client.wait_for_job(client.submit_job(X, [0, 0, 0], name=name).id, progress=True)
    client.set_alias(name, "live", 1)

    assert (client.versions(name).aliases, [m.model for m in client.models(name)]) == (
        {"live": 1},
        [f"{name}@2"],
    )
    assert client.summary(f"{name}@live").df_residual == 1
    assert name in client.report(name)
    assert client.import_model(client.export_model(f"{name}@1")).coefficients == [
        pytest.approx(13 / 14)
    ]
    assert len(client.compare(X, y).results) == 3
    assert client.compare_chart(X, y).startswith("<svg")
    good, bad = client.predict_batch(
        [{"model": f"{name}@2", "X": np.ones((1, 1))}, {"model": "nobody", "X": X}]
    )
    assert (good.predictions.tolist(), type(bad)) == ([0], fitline.NotFoundError)
    with pytest.raises(fitline.ConflictError):
        client.delete(name)
    client.delete_alias(name, "live")
    client.delete(name)
    with pytest.raises(fitline.NotFoundError):
        client.model(name)


def test_the_async_client_does_the_same(server, name):
    X = np.random.default_rng(2).normal(size=(100_000, 2))

    async def work():
        async with AsyncClient(server.url) as client:
            job = await client.submit_job(X, X @ [2, 3], name=name)
            await client.wait_for_job(job.id)
            with pytest.raises(fitline.InvalidRequestError, match="takes 2"):
                await client.predict(name, [[1]])
            return await asyncio.gather(*(client.predict(name, [[k, 1]]) for k in range(5)))

    assert [reply.predictions[0] for reply in asyncio.run(work())] == pytest.approx(
        [3, 5, 7, 9, 11]
    )


@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize("holder", HOLDERS)
def test_infinity_is_refused_and_nan_is_a_gap_at_any_size(client, holder, rows):
    X, y = np.random.default_rng(3).normal(size=(rows, 3)), np.arange(rows)
    X[1, 1] = np.nan
    assert client.fit(HOLDERS[holder](X), y).rows_dropped == 1
    X[1, 1] = np.inf
    with pytest.raises(fitline.InvalidRequestError, match="infinite"):
        client.fit(HOLDERS[holder](X), y)


def test_errors_carry_the_services_code_and_detail(client):
    with pytest.raises(fitline.InvalidRequestError) as caught:
        client.fit([[1], [2]], [1, 2], rigde=1)
    assert (caught.value.status, caught.value.code) == (422, "unknown_option")
    assert "'ridge'" in caught.value.detail
    with pytest.raises(fitline.FitlineError):
        client.delete("../health/live")


def test_a_proxys_own_error_page_is_an_error_too():
    transport = httpx.MockTransport(lambda request: httpx.Response(502, text="<html>"))
    with pytest.raises(fitline.UnavailableError, match="502"):
        Client(transport=transport, retries=0).models()


def test_importing_the_client_loads_nothing_of_the_server():
    script = "from fitline import *; import sys; print(*{m.split('.')[0] for m in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())

    assert "httpx" in loaded
    assert not loaded & {
        "service",
        "solvers",
        "fastapi",
        "uvicorn",
        "sqlalchemy",
        "scipy",
        "pyarrow",
    }
