"""What an operator watches: start-up, latency under strain, and the model cache."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import orjson

from benchmarks.harness import answers, data, environments, formats, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell, Figure
from benchmarks.harness.processes import run
from benchmarks.harness.timing import paced, timed
from service.runtime.settings import Settings

TITLE = "Start-up, strain and the model cache"
METHOD = """
Start-up is from launch to the first 200 from `/health/ready` on a new store, best of three. Under
strain, a JSON fit within 1% of the 128 MiB limit and an npy fit of 40,000 x 1,500 are each sent
over and over for 6 s. Meanwhile probes and one-row predictions are due every 10 ms, each on a new
connection and timed from when it was due. The same is done while the summary and the report of a
model of 4,000 terms are each asked for over and over. For the cache, 100,000 copies of one model
are imported under different names and each predicts once. `FITLINE_CACHE_BYTES` is 16 MiB so that
it fills early, and memory counts as flat if it grows under 10% from the first quarter of the models
to the last. That import is timed, and so is an export of the store, which must give the same lines.
"""

_STRAIN_SECONDS, _BEAT_SECONDS = 6, 0.01
_BATCH, _CACHE_BYTES = 250, 16 << 20


def _start_up(bench):
    times, idle_mib = [], []
    for _ in range(bench.size(3, quick=1)):
        with servers.fitline(bench.new_folder()) as server:
            time.sleep(1)  # What loads in the background after the first reply counts as idle too.
            times.append(server.start_seconds)
            idle_mib.append(server.resident_mib())
    cell = Cell("s", {OURS: Figure(min(times))}).expect_under("ready", min(times), 1.5, " s")
    return cell.expect_under("idle memory", max(idle_mib), 150, " MiB")


def _small_model(bench, server):
    sample = data.sample(bench, 100)
    sample.check_model(
        server.post_json("/fit", name="small", X=sample.X, y=sample.y, keep_sample=False)
    )
    return sample


def _heavy_fits(bench):
    """(sample, copies of it, file) for the largest JSON body and for a long fit."""
    block, folder = data.sample(bench, 5000), bench.new_folder()
    block_bytes = formats.write(folder, "JSON", block.table).stat().st_size
    copies = bench.size(Settings.model_fields["max_json_bytes"].default // block_bytes, quick=2)
    wide = data.make_sample(bench.rng(), bench.size(40_000), features=bench.size(1500, 50))
    return [
        (block, copies, formats.write(folder, "JSON", block.table, copies)),
        (wide, 1, formats.write(folder, "npy", wide.table)),
    ]


def _under_strain(bench, server, strains):
    """Repeat each of `strains`, which gives its reply's check, and time small calls meanwhile."""
    seconds = bench.size(_STRAIN_SECONDS, quick=0.5)

    def repeat(strain):
        checks, until = [], time.perf_counter() + seconds
        while time.perf_counter() < until:
            checks.append(strain())
        return checks

    def watch(call):
        waits, replies = [], []
        for due in paced(_BEAT_SECONDS):
            replies.append(call())
            waits.append(1e3 * (time.perf_counter() - due))
            if all(each.done() for each in running) and waits[-1] < 1e3 * _BEAT_SECONDS:
                break
        note = f"median of {len(waits)}, longest {max(waits):.0f} ms"
        return Figure(np.median(waits), p99_ms=np.percentile(waits, 99), note=note), replies

    with ThreadPoolExecutor() as pool:
        small = _small_model(bench, server)
        running = [pool.submit(repeat, strain) for strain in strains]
        probing = pool.submit(watch, partial(server.get, "/health/ready"))
        ours, replies = watch(partial(server.post_json, "/predict", model="small", X=small.X[:1]))
        probes, ours.peak_mib = probing.result()[0], server.peak_mib()
    for each in running:
        for check in each.result():
            check()
    ours.error = max(small.check_predictions(reply["predictions"], rows=1) for reply in replies)
    cell = Cell("ms", {OURS: ours, "its probes": probes})
    cell.expect_under("predictions' p99", ours.p99_ms, 50, " ms")
    return cell.expect_under("probes' p99", probes.p99_ms, 50, " ms")


def _beside_heavy_fits(bench):
    def fit(sample, copies, file):
        reply = server.upload("/fit", file)
        return lambda: sample.check_model(orjson.loads(reply), copies)

    strains = [partial(fit, *each) for each in _heavy_fits(bench)]
    with servers.fitline(bench.new_folder()) as server:
        return _under_strain(bench, server, strains)


def _beside_wide_reads(bench):
    wide = data.make_sample(bench.rng(), bench.size(6000, 300), features=bench.size(4000, 50))

    def summary():
        reply = server.get("/models/wide/summary")
        return lambda: answers.check(
            [row["estimate"] for row in orjson.loads(reply)["estimates"]], wide.theta
        )

    def check_report(page):
        if b"</html>" not in page:
            raise answers.WrongAnswerError("an unfinished page")

    def report():
        return partial(check_report, server.get("/models/wide/report"))

    with servers.fitline(bench.new_folder()) as server:
        server.upload("/fit", formats.write(server.folder, "npy", wide.table), name="wide")
        return _under_strain(bench, server, [summary, report])


def _backup_command(action, backup, folder):
    fitline = environments.program("fitline", "fitline")
    run([fitline, action, backup, "--database-url", servers.database_in(folder)], folder)


@shared
def _full_store(bench):
    """Filled from a backup, which is one transaction and so far faster than fitting each model."""
    folder, names = bench.new_folder(), [f"m{index}" for index in range(bench.size(100_000, 1000))]
    first, backup = bench.new_folder(), folder / "backup.jsonl"
    X, y = data.problem(bench.rng(), 10, 3)
    with servers.fitline(first) as server:
        server.post_json("/fit", name="original", X=X, y=y, keep_sample=False)
    _backup_command("export", backup, first)
    header, *model, _ = backup.read_bytes().splitlines(keepends=True)
    with backup.open("wb") as file:
        file.write(header)
        file.writelines(b"".join(model).replace(b"original", name.encode()) for name in names)
        file.write(formats.dumps({"versions": len(names)}))
    seconds, _ = timed(partial(_backup_command, "import", backup, folder))
    return folder, names, (X, y), seconds


def _restore(bench):
    _, names, _, seconds = _full_store(bench)
    return Cell("models/s", {OURS: Figure(len(names) / seconds)})


def _back_up(bench):
    folder, names, *_ = _full_store(bench)
    seconds, _ = timed(partial(_backup_command, "export", folder / "again.jsonl", folder))

    def lines(name):
        with (folder / name).open("rb") as file:
            return sorted(list(map(hash, file))[1:-1])

    if lines("again.jsonl") != lines("backup.jsonl"):
        raise answers.WrongAnswerError("the export differs from what was imported")
    return Cell("models/s", {OURS: Figure(len(names) / seconds)})


def _model_cache(bench):
    folder, names, (X, y), _ = _full_store(bench)
    point, expected = X[:1], answers.predict(answers.least_squares(X, y), X[:1])
    seconds, errors, resident = 0.0, [], []
    with servers.fitline(folder, cache_bytes=_CACHE_BYTES) as server:
        for at in range(0, len(names), _BATCH):
            requests = [{"model": name, "X": point} for name in names[at : at + _BATCH]]
            took, reply = timed(partial(server.post_json, "/predict/batch", requests=requests))
            found = [result["predictions"] for result in reply["results"]]
            errors.append(answers.check(found, [expected] * _BATCH, answers.PREDICTION_TOLERANCE))
            seconds += took
            resident.append(server.resident_mib())
    early, late = resident[len(resident) // 4 - 1], resident[-1]
    note = f"{early:.0f} MiB after a quarter, {late:.0f} MiB after all"
    cell = Cell("models/s", {OURS: Figure(len(names) / seconds, error=max(errors), note=note)})
    return cell.expect_under("memory growth", 100 * (late / early - 1), 10, "%")


def plans(bench):
    yield "start-up and idle memory", partial(_start_up, bench)
    yield (
        "/predict 1 row under the largest JSON body and a long fit",
        partial(_beside_heavy_fits, bench),
    )
    yield (
        "/predict 1 row under a wide summary and a wide report",
        partial(_beside_wide_reads, bench),
    )
    yield "fitline import 100,000 models", partial(_restore, bench)
    yield "fitline export 100,000 models", partial(_back_up, bench)
    yield "model cache over 100,000 models", partial(_model_cache, bench)
