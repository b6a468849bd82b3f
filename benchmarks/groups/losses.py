"""Logistic, Poisson and Huber fits beside scikit-learn, glum and statsmodels."""

from contextlib import suppress
from functools import partial

import numpy as np
import orjson
import pyarrow as pa
from scipy import special

from benchmarks.harness import answers, formats, load, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.processes import SERVER_CORE
from benchmarks.harness.workers import save_inputs, time_call

TITLE = "Other losses"
METHOD = """
Coefficients must be within 1e-8. Fitline's time includes standard errors, which are checked too;
of its peers only `RLM` gives any. For Poisson they are the model's own, and *HC0 errors* is the
default. Each solver of scikit-learn and glum gets the loosest tolerance that is accurate enough,
and the better of one BLAS thread and all. `HuberRegressor` estimates the scale differently, and
need only come within 5%. A tenth of Huber's rows are outliers, all on one side. Over HTTP the time
includes the upload, the metrics, the default errors and storing the model; the peers still run in
process, on arrays that they already hold.
"""

_ROWS, _TERMS, _ACCURACY = 1_000_000, 20, 1e-8
_CUTOFF, _LINEAR = 1.345, "a linear model"
_SOLVERS = {
    "scikit-learn lbfgs": ("plain", "sklearn", "lbfgs"),
    "scikit-learn newton-cholesky": ("plain", "sklearn", "newton-cholesky"),
    "glum": ("glum", "glum", "irls-ls"),
}
_TARGETS = {
    "logistic": [(4, *_SOLVERS)],
    "poisson": [(2, *_SOLVERS)],
    "huber": [(20, "RLM"), (2, "HuberRegressor")],
}
_MEANS = {"logistic": special.expit, "poisson": np.exp, "huber": np.asarray, "squared": np.asarray}


def _draw(rng, loss, rows):
    X = rng.standard_normal((rows, _TERMS))
    mean = _MEANS[loss](0.3 + X @ rng.normal(0, 0.2, _TERMS))
    if loss == "logistic":
        return X, (rng.random(rows) < mean) * 1.0
    if loss == "poisson":
        return X, rng.poisson(mean) * 1.0
    return X, mean + rng.standard_normal(rows) + 10 * (rng.random(rows) < 0.1)


def _reference(loss, X, y):
    """θ and its standard errors, by plain reweighted least squares until nothing moves."""
    A = np.column_stack([np.ones(len(y)), X])
    theta, step, (rows, width) = np.zeros(A.shape[1]), np.inf, A.shape
    while np.abs(step).max() > 1e-12:
        mean = _MEANS[loss](A @ theta)
        residuals, weights = y - mean, mean * (1 - mean) if loss == "logistic" else mean
        if loss == "huber":
            cutoff = _CUTOFF * np.median(np.abs(residuals)) / special.ndtri(0.75)
            weights = cutoff / np.maximum(np.abs(residuals), cutoff)
            residuals *= weights
        gram = (A.T * weights) @ A
        theta += (step := np.linalg.solve(gram, residuals @ A))
    if loss == "huber":
        inside = (weights == 1).mean()
        correction = (1 + width / rows * (1 - inside) / inside) / inside
        gram = A.T @ A / (correction**2 * (residuals @ residuals) / (rows - width))
    return theta, np.sqrt(np.linalg.inv(gram).diagonal())


@shared
def _problem(bench, loss):
    X, y = _draw(bench.rng(), loss, bench.size(_ROWS))
    return X, y, *_reference(loss, X, y)


def _accurate(bench, loss, theta, environment, library, solver):
    call = partial(time_call, bench, environment, f"peer_losses.{library}", theta, _ACCURACY)
    for tolerance in (1e-6, 1e-8, 1e-9, 1e-10, 1e-12):
        with suppress(answers.WrongAnswerError):
            figure = _best_threads(partial(call, loss=loss, solver=solver, tol=tolerance))
            figure.note = f"tol {tolerance:.0e}"
            return figure
    raise answers.WrongAnswerError(f"never within {_ACCURACY:.0e}")


def _best_threads(measure):
    return min((measure(threads=threads) for threads in (1, None)), key=lambda each: each.value)


@shared
def _peers(bench, loss):
    X, y, theta, _ = _problem(bench, loss)
    save_inputs(bench, X, y)
    if loss != "huber":
        return bench.peers(
            {name: partial(_accurate, bench, loss, theta, *how) for name, how in _SOLVERS.items()}
        )
    # In a small sample the two scales differ more.
    leeway = 0.2 if bench.quick else 0.05
    crude = partial(time_call, bench, "plain", "peer_losses.huber_regressor", theta, leeway)
    exact = partial(time_call, bench, "statsmodels", "peer_losses.rlm", theta, 10 * _ACCURACY)
    return bench.peers({"RLM": exact, "HuberRegressor": partial(_best_threads, crude)})


def _in_process(bench, loss):
    X, y, theta, errors = _problem(bench, loss)
    save_inputs(bench, X, y)
    ours = partial(time_call, bench, "fitline", loss=loss, robust_errors=False)
    ours("fitline_losses.errors", errors)
    figures = {OURS: ours("fitline_losses.fit", theta, _ACCURACY)}
    if loss == "poisson":
        figures["HC0 errors"] = ours("fitline_losses.fit", theta, _ACCURACY, robust_errors=True)
    cell = Cell("s", figures | _peers(bench, loss))
    for target in _TARGETS[loss]:
        cell.expect_speedup(*target)
    return cell


def _over_http(bench, loss):
    X, y, theta, _ = _problem(bench, loss)
    table = pa.table({f"x{index}": column for index, column in enumerate(X.T)} | {"y": y})
    file, server = formats.write(bench.folder, "Parquet", table), servers.running(bench, OURS)
    ours = bench.time(
        partial(server.upload, "/fit", file, target="y", loss=loss),
        lambda reply: answers.check_model(orjson.loads(reply), theta, len(y)),
    )
    return Cell("s", {OURS: ours} | _peers(bench, loss))


@shared
def _pinned_server(bench):
    return bench.enter_context(servers.fitline(bench.new_folder(), SERVER_CORE))


def _rate(bench, loss):
    server, (X, y) = _pinned_server(bench), _draw(bench.rng(), loss, 2000)
    server.post_json("/fit", X=X.tolist(), y=y.tolist(), loss=loss, name=loss)
    theta = answers.least_squares(X, y) if loss == "squared" else _reference(loss, X, y)[0]
    expected = _MEANS[loss](answers.predict(theta, X[:1]))

    def check(reply):
        found = orjson.loads(reply)["predictions"]
        return answers.check(found, expected, answers.PREDICTION_TOLERANCE)

    body = formats.dumps({"model": loss, "X": X[:1].tolist()})
    return load.throughput(bench, server, load.Traffic("/predict", servers.JSON, [body], check))


def _one_row(bench, loss):
    figures = {OURS: _rate(bench, loss), _LINEAR: _rate(bench, "squared")}
    return Cell("req/s", figures).expect_own_speedup(0.7, _LINEAR)


def plans(bench):
    for loss in _TARGETS:
        yield f"{loss} {_ROWS:,} x {_TERMS}", partial(_in_process, bench, loss)
        yield f"/fit {loss} {_ROWS:,} x {_TERMS}, Parquet", partial(_over_http, bench, loss)
        yield f"/predict {loss}, 1 row", partial(_one_row, bench, loss)
