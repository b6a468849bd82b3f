"""Logistic, Poisson and Huber regression."""

import numpy as np
from scipy import special

from benchmarks.harness import answers, data
from benchmarks.problems import Library, Problem

_ACCURACY, _CUTOFF = 1e-8, 1.345
_MEANS = {"logistic": special.expit, "poisson": np.exp, "huber": np.asarray}
_THREADS, _TOLS = ({"threads": 1}, {"threads": None}), (1e-4, 1e-6, 1e-8, 1e-9, 1e-10, 1e-12)
_SOLVERS = {
    "scikit-learn lbfgs": ("plain", "peer_losses.sklearn", "lbfgs"),
    "scikit-learn newton-cholesky": ("plain", "peer_losses.sklearn", "newton-cholesky"),
    "glum": ("glum", "peer_losses.glum", "irls-ls"),
}
# The same estimate as Fitline's, but over ten times as slow as `HuberRegressor`.
RLM = Library("statsmodels", "peer_losses.rlm", leeway=10 * _ACCURACY)


def _draw(rng, loss, rows, terms):
    X = rng.standard_normal((rows, terms))
    mean = _MEANS[loss](0.3 + X @ rng.normal(0, 0.2, terms))
    if loss == "logistic":
        return X, (rng.random(rows) < mean) * 1.0
    if loss == "poisson":
        return X, rng.poisson(mean) * 1.0
    return X, mean + rng.standard_normal(rows) + 10 * (rng.random(rows) < 0.1)


def _reference(loss, X, y):
    """θ and its standard errors, by plain reweighted least squares until nothing moves."""
    A = np.column_stack([np.ones(len(y)), X])
    theta, step, (rows, width) = np.zeros(A.shape[1]), np.inf, A.shape
    if loss == "poisson":  # From zero, the first step goes much too far.
        theta = np.linalg.solve(A.T @ A, np.log(y + 0.5) @ A)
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


def _peers(loss, rows):
    if loss == "huber":
        # It estimates the scale differently, and more so in a small sample.
        leeway = 0.05 if rows >= 1_000_000 else 0.2
        crude = Library("plain", "peer_losses.huber_regressor", choices=_THREADS, leeway=leeway)
        return {"HuberRegressor": crude}
    return {
        name: Library(environment, function, {"loss": loss, "solver": solver}, _THREADS, _TOLS)
        for name, (environment, function, solver) in _SOLVERS.items()
    }


def with_loss(rng, rows, terms, loss):
    X, y = _draw(rng, loss, rows, terms)
    theta, errors = _reference(loss, X, y)
    return Problem(
        columns=data.named(X) | {"y": y},
        options={"target": "y", "loss": loss},
        solver=Library("fitline", "fitline_fits.fit_loss", {"loss": loss, "robust_errors": False}),
        arrays=(X, y),
        peers=_peers(loss, rows),
        estimates=theta,
        errors=errors,
        fitted=_MEANS[loss](answers.predict(theta, X)),
        tolerance=_ACCURACY,
        model=lambda: {"kind": "line", "theta": theta, "loss": loss},
    )
