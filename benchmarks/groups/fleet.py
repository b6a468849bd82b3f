"""Thousands of small models, each kept current by appends."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import numpy as np
import orjson

from benchmarks.harness import answers, data, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import NOISE, OURS, Cell, Figure
from benchmarks.harness.formats import dumps
from benchmarks.harness.load import Traffic, load_during, throughput
from benchmarks.harness.processes import SERVER_CORE, on_load_core
from benchmarks.harness.timing import paced, timed

TITLE = "A fleet of 5,000 models"
METHOD = """
Each model has three features and `keep_versions=1`, on SQLite, with the server pinned to one core.
In a round, every model gets one row appended and is then asked for one prediction, from four
threads. Storage counts as flat if the store grows under 10% from the second round to the fourth;
SQLite's pages take two rounds to settle. Batches hold 250 predictions. In the last cell, a tenth of
the models get 100 appends a second while wrk predicts from the rest; the appends' share is the CPU
time that they take when alone, and 5% is allowed for timing noise.
"""

_ROUNDS, _BATCH, _CALLERS = 4, 250, 4
_APPEND_PERIOD, _APPENDS = 0.01, 300
_SINGLE, _FAIR = "single calls", "its rate alone, less the appends' share"
_POINT = np.array([[0.5, -1.0, 2.0]])


class Fleet:
    """The server, and each model's rows so far, from which the right answers come."""

    def __init__(self, bench):
        self.server = bench.enter_context(servers.fitline(bench.new_folder(), SERVER_CORE))
        self.names = [f"sensor{index}" for index in range(bench.size(5000, 50))]
        self.rng = bench.rng()
        self.rows = {name: data.problem(self.rng, 10, 3) for name in self.names}
        self._expected = {}
        self.for_each(self._fit)

    def for_each(self, call):
        with on_load_core(), ThreadPoolExecutor(_CALLERS) as pool:
            return list(pool.map(call, self.names))

    def _fit(self, name):
        X, y = self.rows[name]
        self.server.post_json("/fit", name=name, X=X, y=y, keep_versions=1)

    def append(self, name):
        """Returns the check of the reply, to be run off the clock."""
        X, y = data.problem(self.rng, 1, 3)
        model = self.server.post_json(f"/models/{name}/append", X=X, y=y)
        X, y = self.rows[name] = (
            np.vstack([self.rows[name][0], X]),
            np.append(self.rows[name][1], y),
        )
        self._expected.pop(name, None)
        return lambda: answers.check_model(model, answers.least_squares(X, y), len(y))

    def check(self, reply):
        name = reply["model"].partition("@")[0]
        if name not in self._expected:
            self._expected[name] = answers.predict(answers.least_squares(*self.rows[name]), _POINT)
        return answers.check(reply["predictions"], self._expected[name])

    def singles(self, names):
        bodies = [dumps({"model": name, "X": _POINT}) for name in names]
        return Traffic("/predict", servers.JSON, bodies, lambda r: self.check(orjson.loads(r)))

    def stored_mib(self):
        return sum(file.stat().st_size for file in self.server.folder.glob("store.db*")) / 2**20


_fleet = shared(Fleet)


def _rounds(bench):
    fleet, times, sizes, errors = _fleet(bench), [], [], []

    def visit(name):
        return fleet.append(name), fleet.server.post_json("/predict", model=name, X=_POINT)

    for _ in range(_ROUNDS):
        seconds, visits = timed(partial(fleet.for_each, visit))
        errors += [max(check_append(), fleet.check(reply)) for check_append, reply in visits]
        times.append(seconds)
        sizes.append(fleet.stored_mib())
    note = f"store after each round {', '.join(f'{size:.1f}' for size in sizes)} MiB"
    rate = len(fleet.names) / min(times)
    ours = Figure(rate, peak_mib=fleet.server.peak_mib(), error=max(errors), note=note)
    growth = 100 * (sizes[-1] / sizes[1] - 1)
    return Cell("models/s", {OURS: ours}).expect_under("storage growth", growth, 10, "%")


def _batches(bench):
    fleet, size = _fleet(bench), bench.size(_BATCH, 25)
    requests = [{"model": name, "X": _POINT} for name in fleet.names]
    bodies = [dumps({"requests": requests[at : at + size]}) for at in range(0, len(requests), size)]

    def check(reply):
        if len(results := orjson.loads(reply)["results"]) != size:
            raise answers.WrongAnswerError(f"{len(results)} results for {size}")
        return max(map(fleet.check, results))

    singles = throughput(bench, fleet.server, fleet.singles(fleet.names))
    traffic = Traffic("/predict/batch", servers.JSON, bodies, check, connections=4)
    batched = throughput(bench, fleet.server, traffic)
    ours = replace(batched, value=batched.value * size, again=lambda: batched.again() * size)
    figures = {OURS: ours, _SINGLE: singles}
    return Cell("predictions/s", figures).expect_own_speedup(5, _SINGLE)


def _beside_appends(bench):
    fleet, checks = _fleet(bench), []
    server, split, count = fleet.server, len(fleet.names) // 10, bench.size(_APPENDS, 20)

    def append_steadily():
        names = islice(cycle(fleet.names[:split]), count)
        with on_load_core():
            checks.extend(
                fleet.append(name) for _, name in zip(paced(_APPEND_PERIOD), names, strict=False)
            )

    before = server.cpu_seconds()
    append_steadily()
    append_cpu = server.cpu_seconds() - before
    traffic, times = fleet.singles(fleet.names[split:]), []
    throughput(bench, server, traffic)  # Fills the cache.
    alone = load_during(server, traffic, partial(time.sleep, count * _APPEND_PERIOD))
    ours = load_during(server, traffic, lambda: times.append(timed(append_steadily)[0]))
    ours.error = max(ours.error, *(check() for check in checks))
    share = append_cpu / times[0]
    fair = Figure(alone.value * (1 - share), note=f"share {share:.0%}")
    cell = Cell("predictions/s", {OURS: ours, "alone": alone, _FAIR: fair})
    return cell.expect_own_speedup(1 - NOISE, _FAIR)


def plans(bench):
    yield "fleet rounds of append and predict", partial(_rounds, bench)
    yield "fleet /predict/batch", partial(_batches, bench)
    yield "fleet predictions beside appends", partial(_beside_appends, bench)
