"""Source fits on a real Dask scheduler and workers."""

import os

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import grouped
from tests.api.test_formula_fuzzing import GAPPY
from tests.operations.helpers import line, log_entries, read_job, submit_job, wait_for_job
from tests.operations.programs import DaskCluster
from tests.operations.shards import (
    OPTIONS,
    assert_fits_partitions,
    assert_fits_table,
    write_partitions,
    write_shards,
)
from tests.panels import panel
from tests.servers import Server, expect, free_port, refusal, wait_until
from tests.visits import FEATURES, visits


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    started = DaskCluster(tmp_path_factory.mktemp("dask"))
    try:
        started.add_workers(2)
        yield started
    finally:
        started.kill()


@pytest.fixture(scope="module")
def clustered(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clustered")
    server = Server(folder, data_roots=folder, dask_scheduler=cluster.address)
    try:
        yield server.start()
    finally:
        server.kill()
    assert "unexpected error" not in [entry["message"] for entry in log_entries(server)]


@pytest.mark.parametrize(
    ("suffix", "solver"), [(".parquet", "closed_form"), (".csv", "gradient_descent")]
)
def test_levels_gaps_and_weights_give_the_exact_fit(clustered, name, suffix, solver):
    table = write_shards(clustered.folder / name, suffix=suffix)

    model = clustered.fit(source=name, solver=solver, **OPTIONS)

    assert model["solver"]["device"] == "dask"
    assert_fits_table(model, table)
    assert clustered.fit(**line(1))["solver"]["device"] == "cpu"


def test_partition_keys_reach_the_workers(clustered, name):
    table = write_partitions(clustered.folder / name)

    assert_fits_partitions(clustered.fit(source=name, target="y"), table)


def test_options_that_read_the_rows_again_match_one_machine(clustered, launch, name):
    table = write_shards(clustered.folder / name)
    alone = launch()
    upload = table.to_parquet(index=False), "application/vnd.apache.parquet"
    for more in (
        {"test_size": 0.2, "cv": 3, "robust_errors": True, "degree": 3},
        {"half_life": 300, "ridge": 2, "interactions": ["a:kind"]},
        {"tune_ridge": True},
        {"tune_lasso": True, "split": "forward", "half_life": 300, "bounds": ["a>=0"]},
    ):
        options = OPTIONS | more | {"name": name}
        there = clustered.fit(source=name, **options)
        here = expect(alone.send("/fit", *upload, **options), 201)

        for part, metrics in here["metrics"].items():
            for key, value in metrics.items():
                assert there["metrics"][part][key] == (value and pytest.approx(value, rel=1e-10))
        estimates = [
            [(each["estimate"], each["std_error"] or 0) for each in summary.json()["estimates"]]
            for summary in (s.http.get(f"/models/{name}/summary") for s in (clustered, alone))
        ]
        np.testing.assert_allclose(*estimates, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "logistic", "target": "bought", "cluster": ["user"]},
        {"loss": "poisson", "target": "clicks", "exposure_column": "days", "test_size": 50},
        {"loss": "huber", "target": "spend"},
    ],
    ids=lambda options: options["loss"],
)
def test_other_losses_match_one_machine(clustered, name, options):
    table, options = visits(), options | {"features": FEATURES}
    (clustered.folder / name).mkdir()
    for part in range(2):
        table[200 * part :][:200].to_parquet(clustered.folder / name / f"{part}.parquet")

    there = clustered.fit(source=name, **options)
    here = clustered.fit(records=table.to_dict("records"), **options)

    assert (there["solver"]["device"], here["solver"]["device"]) == ("dask", "cpu")
    for part, metrics in here["metrics"].items():
        assert there["metrics"][part]["deviance"] == pytest.approx(metrics["deviance"], rel=1e-10)
    summaries = [clustered.http.get(f"/models/{m['model']}/summary").json() for m in (there, here)]
    errors = [[each["std_error"] for each in summary["estimates"]] for summary in summaries]
    np.testing.assert_allclose(*errors, rtol=1e-9)
    rows = [
        200 * each["file"].endswith("1.parquet") + each["row"] for each in there.get("outliers", [])
    ]
    assert rows == [each["row"] for each in here.get("outliers", [])]


def test_a_large_parquet_file_is_shared_out_by_row_groups(clustered, name):
    # Over 2^26 cells and bytes. Small whole numbers keep the normal equations exact.
    rng, gram = np.random.default_rng(0), np.zeros((21, 21))
    schema = pa.schema({f"x{n}": pa.int8() for n in range(20)})
    with pq.ParquetWriter(clustered.folder / f"{name}.parquet", schema) as writer:
        for _ in range(15):
            columns = rng.integers(-128, 128, (20, 250_000), np.int8)
            columns[-1] = columns[-1] // 4 + columns[0] // 2
            writer.write_table(pa.table(list(columns), schema=schema))
            block = np.vstack([np.ones(250_000), columns])
            gram += block @ block.T

    model = clustered.fit(source=f"{name}.parquet", target="x19", solver="closed_form")

    assert model["rows"] == 15 * 250_000
    expected = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
    np.testing.assert_allclose([model["intercept"], *model["coefficients"]], expected, atol=1e-11)


def test_a_bad_cell_is_named_in_the_reply_and_in_no_log(clustered, cluster, name):
    write_shards(clustered.folder / name, suffix=".csv")
    with (clustered.folder / name / "part-003.csv").open("a") as file:
        file.write("classified,1,k4,1,1\n")

    response = clustered.http.post("/fit", json={"source": name} | OPTIONS)

    refusal(response, 422, None, "part-003.csv", "Row 501", "classified")
    for program in (clustered, cluster.scheduler, *cluster.workers):
        assert "classified" not in program.log


def test_a_worker_killed_in_mid_fit_changes_nothing(clustered, cluster, name):
    table = write_shards(clustered.folder / name, count=120, rows=200)
    doomed, survivor = (psutil.Process(each.process.pid) for each in cluster.workers)
    # With one worker asleep on its share of the files, the fit cannot end before the kill.
    doomed.suspend()
    job = submit_job(clustered, source=name, **OPTIONS)
    used = sum(survivor.cpu_times()[:2])
    wait_until(lambda: sum(survivor.cpu_times()[:2]) > used + 0.3, what="the fit to start")
    assert read_job(clustered, job)["status"] == "running"
    cluster.workers[0].kill()

    assert_fits_table(wait_for_job(clustered, job, "succeeded")["result"], table)


def test_a_scheduler_lost_in_mid_fit_is_a_clear_error(launch, tmp_path, request):
    write_shards(tmp_path / "data")
    empty = DaskCluster(tmp_path)
    request.addfinalizer(empty.kill)
    server = launch(data_roots=tmp_path, dask_scheduler=empty.address)
    job = submit_job(server, source="data", **OPTIONS)
    wait_until(lambda: "Receive client connection" in empty.scheduler.log)

    empty.kill()

    assert wait_for_job(server, job, "failed")["error"]["code"] == "cluster_unavailable"
    assert "unexpected error" not in [entry["message"] for entry in log_entries(server)]


def test_workers_need_this_fitline_and_the_scheduler_needs_none(
    launch, tmp_path, request, monkeypatch
):
    def site(name, code):
        """Python runs this code as each later program starts."""
        (tmp_path / name).mkdir()
        (tmp_path / name / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / name), prepend=os.pathsep)

    table = write_shards(tmp_path / "data")
    site("none", "import sys; sys.modules.update(service=None, solvers=None, fitline=None)")
    bare = DaskCluster(tmp_path)
    request.addfinalizer(bare.kill)
    monkeypatch.undo()
    server = launch(data_roots=tmp_path, dask_scheduler=bare.address)

    for cause, code in {
        "No module named 'service": "import sys; sys.modules['service'] = None",
        "version 0.0.1": "import service.design.rows.cluster as c; c._version = lambda: '0.0.1'",
        "_work_here": "import service.design.rows.cluster as c; del c._work_here",
    }.items():
        site(f"site-{len(bare.workers)}", code)
        [worker] = bare.add_workers(1)
        monkeypatch.undo()
        response = server.http.post("/fit", json={"source": "data"} | OPTIONS)
        refusal(response, 503, "cluster_unavailable", cause, "on every worker")
        worker.kill()

    bare.add_workers(1)
    assert_fits_table(server.fit(source="data", **OPTIONS), table)


def test_an_unreachable_scheduler_is_a_clear_error(launch, tmp_path):
    pytest.importorskip("distributed")
    write_shards(tmp_path / "data")
    server = launch(data_roots=tmp_path, dask_scheduler=f"tcp://127.0.0.1:{free_port()}")

    response = server.http.post("/fit", json={"source": "data"} | OPTIONS)

    refusal(response, 503, "cluster_unavailable", "cannot be reached", "FITLINE_DASK_SCHEDULER")
    assert server.fit(**line(2))["coefficients"] == pytest.approx([2])


@pytest.mark.parametrize("kind", [{}, {"absorb": ["kind"]}], ids=str)
@pytest.mark.parametrize(("time", "device"), [("rising", "dask"), ("falling", "cpu")])
def test_splits_in_time_are_those_of_an_upload(clustered, name, time, device, kind):
    table = write_shards(clustered.folder / name)
    table = table.assign(rising=table.index // 7, falling=-table.index // 7)
    for index, file in enumerate(sorted((clustered.folder / name).glob("*.parquet"))):
        table[500 * index :][:500].to_parquet(file, index=False)
    options = OPTIONS | kind | {"features": ["a", "b"], "time_column": time, "split": "forward"}
    options |= {"cv": 3, "test_size": 0.2}

    model = clustered.fit(source=name, **options)

    rows = table.sort_values(time, kind="stable").to_csv(index=False)
    expected = expect(clustered.send("/fit", rows, **options), 201)["metrics"]
    assert model["solver"]["device"] == device
    assert model["metrics"]["cv"]["folds"] == pytest.approx(expected["cv"]["folds"])
    assert model["metrics"]["test"] == pytest.approx(expected["test"])


@pytest.mark.parametrize(
    "more",
    [
        {"hac_lags": 5},
        {"cluster": ["unit", "year"]},
        {"absorb": ["unit"]},
        {"absorb": ["unit", "year"], "robust_errors": True},
        {"absorb": ["unit", "year"], "cluster": ["state", "firm"]},
    ],
    ids=str,
)
def test_effects_and_related_errors_match_one_machine(clustered, server, name, more):
    table, options = panel(), {"target": "y", "features": ["x", "z", "arm"], "name": name} | more
    (folder := clustered.folder / name).mkdir()
    for part in range(3):
        table[300 * part : 300 * (part + 1)].to_parquet(folder / f"{part}.parquet")

    clustered.fit(source=name, **options)
    expect(server.send("/fit", table.to_csv(index=False), **options), 201)

    there, here = (s.http.get(f"/models/{name}/summary").json() for s in (clustered, server))
    for found, expected in zip(there["estimates"], here["estimates"], strict=True):
        assert found["estimate"] == pytest.approx(expected["estimate"], rel=1e-9)
        assert found["std_error"] == pytest.approx(expected["std_error"], rel=1e-9)


def test_groups_that_span_files_get_their_own_fits(clustered, name):
    rows, folder = grouped.stores([30] * 8), clustered.folder / name
    folder.mkdir()
    rows[:100].to_parquet(folder / "a.parquet")
    rows[100:].to_parquet(folder / "b.parquet")

    model = clustered.fit(source=name, target="y", group_by=["store"], test_size=20, split="last")

    expected = grouped.fitted_alone(rows[:-20], rows[-20:])
    assert model["solver"]["device"] == "dask"
    grouped.assert_close(model["metrics"]["test"]["mse"], ((rows.y[-20:] - expected) ** 2).mean())


def test_a_formula_learns_its_knots_and_fills_on_the_workers(clustered, name):
    (folder := clustered.folder / name).mkdir()
    for index, part in enumerate((GAPPY[:25], GAPPY[25:])):
        part.to_parquet(folder / f"part{index}.parquet", index=False)
    options = {"formula": "y ~ spline(z, 3) + log(x):b + weekday(t)", "missing": "impute"}
    options |= {"timezone": "Asia/Tokyo", "ridge": 1, "cv": 3}

    model = clustered.fit(source=name, **options)

    alone = expect(clustered.send("/fit", GAPPY.to_csv(index=False), **options), 201)
    assert (model["solver"]["device"], model["terms"]) == ("dask", alone["terms"])
    np.testing.assert_allclose(model["coefficients"], alone["coefficients"], rtol=1e-9)
    assert model["metrics"]["cv"]["mse"] == pytest.approx(alone["metrics"]["cv"]["mse"])
