"""Generated regression problems, as arrays and as tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from benchmarks.harness import answers, formats
from benchmarks.harness.bench import shared

FEATURES = 20
_SHORT_DECIMALS = 4
_LEVEL_COUNTS = (4, 12, 30)
_FACTORS = 10
_ILL_CONDITION = 1e6


def _independent(rng, rows, terms):
    return rng.standard_normal((rows, terms))


def _correlated(rng, rows, terms):
    """Neighbours correlate at 0.9, and all columns share a few factors."""
    X = rng.standard_normal((terms, rows))
    for column in range(1, terms):
        X[column] = 0.9 * X[column - 1] + (1 - 0.9**2) ** 0.5 * X[column]
    factors = rng.standard_normal((rows, _FACTORS)) @ rng.standard_normal((_FACTORS, terms))
    factors /= _FACTORS**0.5
    factors += X.T
    return factors


def _ill_conditioned(rng, rows, terms):
    """Rotated, so that scaling the columns does not cure it."""
    rotation = np.linalg.qr(rng.standard_normal((terms, terms)))[0]
    lengths = np.geomspace(1, 1 / _ILL_CONDITION, terms)
    return rng.standard_normal((rows, terms)) @ (lengths[:, None] * rotation)


COLUMNS = {
    "independent": _independent,
    "correlated": _correlated,
    "ill-conditioned": _ill_conditioned,
}


def target_for(rng, X):
    return 3 + X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(X.shape[0])


def problem(rng, rows, terms, columns="independent"):
    X = COLUMNS[columns](rng, rows, terms)
    return X, target_for(rng, X)


def log_uniform(rng, least, most):
    return int(np.exp(rng.uniform(np.log(least), np.log(most))))


def shorten(values):
    return values.round(_SHORT_DECIMALS)


def named(X):
    return {f"x{index}": column for index, column in enumerate(X.T)}


def level_names(count):
    """Padded, so that code-point order is numeric order and level 0 is the baseline."""
    return pa.array([f"k{level:05}" for level in range(count)])


@dataclass(eq=False)
class Sample:
    """A table whose last column is `y`, and the same rows encoded as X and y."""

    table: pa.Table
    X: np.ndarray
    y: np.ndarray

    @cached_property
    def theta(self):
        return answers.least_squares(self.X, self.y)

    @property
    def features(self):
        return self.table.drop_columns("y")

    def check_model(self, model, copies=1):
        return answers.check_model(model, self.theta, copies * len(self.y))

    def check_predictions(self, predictions, rows=None):
        expected = answers.predict(self.theta, self.X[:rows])
        return answers.check(predictions, expected, answers.PREDICTION_TOLERANCE)


def make_sample(rng, rows, kind="short", features=FEATURES):
    """`kind` is "short" or "full-length" for numbers alone, or "categories" for a mix."""
    counts = _LEVEL_COUNTS if kind == "categories" else ()
    written = np.asarray if kind == "full-length" else shorten
    numbers = written(rng.standard_normal((rows, features - len(counts))))
    columns = named(numbers)
    indicators = []
    for count in counts:
        codes = rng.permutation(rows) % count
        columns[f"kind{count}"] = level_names(count).take(codes)
        indicators.append(codes[:, None] == np.arange(1, count))
    X = np.hstack([numbers, *indicators])
    y = written(target_for(rng, X))
    return Sample(pa.table(columns | {"y": y}), X, y)


def make_export(rng, rows, each=3):
    """As an application writes its records: some numbers, and as many flags and times in UTC."""
    numbers, flags = shorten(rng.standard_normal((rows, each))), rng.random((rows, each)) < 0.4
    seconds = rng.integers(1_600_000_000, 1_700_000_000, (rows, each))
    columns = named(numbers) | {f"flag{j}": flags[:, j] for j in range(each)}
    columns |= {f"time{j}": pa.array(seconds[:, j], pa.timestamp("s", "UTC")) for j in range(each)}
    X = np.hstack([numbers, flags, seconds / 86_400])
    y = shorten(target_for(rng, X))
    return Sample(pa.table(columns | {"y": y}), X, y)


@shared
def sample(bench, rows, kind="short", features=FEATURES):
    return make_sample(bench.rng(rows), bench.size(rows), kind, features)


@shared
def file(bench, rows, form):
    """The `table` of a sample or a problem, written once in a group."""
    return formats.write(bench.new_folder(), form, rows.table)
