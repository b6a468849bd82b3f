"""Uploads of 2 GB: memory stays bounded, and time grows with the rows."""

import math
import shutil
from functools import partial

import numpy as np
import orjson

from benchmarks.harness import answers, data, formats, servers
from benchmarks.harness.cells import OURS, Cell
from fitline import media

TITLE = "Uploads of 2 GB"
METHOD = """
Each file repeats a block of 100,000 x 20 full-length numbers until it passes 2 GB. The same rows
are then predicted, with an npy reply. Each figure comes from a fresh server, and is the better of
two requests. Ten times the rows may take up to eleven times as long. There are no peers here: they
hold the whole upload in memory.
"""

_BYTES, _MOST_MIB = 2e9, 500
_TENTH, _PREDICT = "a tenth of the rows", "predicting the rows"


def _measure(bench, store, send, check):
    with servers.fitline(store) as server:
        # Twice at every size, so that the ratio compares like with like.
        runs = [bench.time(partial(send, server), check, budget=0) for _ in range(2)]
        figure = min(runs, key=lambda run: run.value)
        figure.peak_mib = server.peak_mib()
    return figure


def _two_gigabytes(bench, form):
    sample, folder = data.sample(bench, 100_000, "full-length"), bench.new_folder()
    block_bytes = formats.write(folder, form, sample.table).stat().st_size
    tenth = bench.size(math.ceil(_BYTES / 10 / block_bytes), quick=1)

    def fit(copies):
        file, query = formats.write(folder, form, sample.table, copies), formats.target_query(form)
        return file, _measure(
            bench,
            folder,
            lambda server: server.upload("/fit", file, name="large", **query),
            lambda reply: sample.check_model(orjson.loads(reply), copies),
        )

    (_, small), (file, whole) = fit(tenth), fit(10 * tenth)
    whole.note = f"{file.stat().st_size / 1e9:.2f} GB, {10 * tenth * len(sample.y):,} rows"
    if form == "npy":  # Its columns have no names, so the target's must go.
        formats.write(folder, form, sample.features, 10 * tenth)
    expected = np.tile(answers.predict(sample.theta, sample.X), 10 * tenth)
    predicting = _measure(
        bench,
        folder,
        lambda server: server.upload("/predict", file, media.NPY, model="large"),
        lambda reply: answers.check(
            formats.read_predictions("npy", reply), expected, answers.PREDICTION_TOLERANCE
        ),
    )
    shutil.rmtree(folder)
    return (
        Cell("s", {OURS: whole, _TENTH: small, _PREDICT: predicting})
        .expect_under("fit memory", whole.peak_mib, _MOST_MIB, " MiB")
        .expect_under("predict memory", predicting.peak_mib, _MOST_MIB, " MiB")
        .expect_under("time for ten times the rows", whole.value / small.value, 11, "x")
    )


def plans(bench):
    for form in ("CSV", "Parquet", "Arrow", "npy"):
        yield f"/fit and /predict 2 GB, {form}", partial(_two_gigabytes, bench, form)
