"""A model's errors on labelled rows."""

import math
from dataclasses import dataclass

import numpy as np

from service.design.rows.chunks import Chunk
from service.model.predictor import Predictor, averaged_notices, inestimable_notices
from service.runtime.notices import Notice, notice
from service.runtime.workspace import Workspace
from solvers.inference.scores import Scores


def defined(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def fit_metrics(mse: float, r2: float | None) -> dict[str, float | None]:
    return {"mse": defined(mse), "rmse": defined(math.sqrt(mse)), "r2": defined(r2)}


def claim_errors(workspace: Workspace, rows: int, *, weighted: bool) -> None:
    """The median keeps each row's error, and its weight and rank if it has a weight."""
    workspace.reserve((48 if weighted else 16) * rows, "The median error")


@dataclass
class Tally:
    scores: Scores
    rows: int
    # Rows that had a level which training did not see, and rows that training cannot decide.
    averaged: int
    inestimable: int

    @staticmethod
    def of(
        predictor: Predictor, chunk: Chunk, *, allow_unseen: bool = True, as_fitted: bool = False
    ) -> "Tally":
        """`as_fitted` scores a logarithm where that is what was fitted."""
        codes = predictor.codes(chunk)
        unseen = np.zeros(len(chunk), bool)
        for position, rows in predictor.unseen(chunk, codes):
            if not allow_unseen:
                raise predictor.unseen_error(chunk, position, rows)
            unseen |= rows
        with np.errstate(all="ignore"):
            fitted = predictor.fitted(chunk.values, codes)
            if as_fitted and predictor.schema.log_target:
                scores = Scores.of(np.log(chunk.y), fitted, chunk.weights)
            else:
                scores = predictor.scores(chunk, fitted)
            unsure = predictor.inestimable(chunk.values, codes)
        return Tally(
            scores, len(chunk), int(unseen.sum()), 0 if unsure is None else int(unsure.sum())
        )

    def add(self, other: "Tally") -> "Tally":
        return Tally(
            self.scores.merge(other.scores),
            self.rows + other.rows,
            self.averaged + other.averaged,
            self.inestimable + other.inestimable,
        )

    def notices(self, what: str = "row") -> list[Notice]:
        return averaged_notices(self.averaged, what) + inestimable_notices(self.inestimable, what)

    def metrics(self) -> dict[str, float | None]:
        with np.errstate(all="ignore"):
            return {name: defined(value) for name, value in self.scores.metrics().items()}


def undefined_notices(metrics: dict[str, float | None]) -> list[Notice]:
    reasons = {
        "r2": "r2 and explained_variance need a target that varies",
        "msle": "msle needs values above -1",
        "mean_poisson_deviance": "mean_poisson_deviance needs positive predictions and no "
        "negative target",
        "mean_gamma_deviance": "mean_gamma_deviance needs positive values",
        "mse": "the errors overflow float64",
    }
    found = [reason for name, reason in reasons.items() if metrics[name] is None]
    return [notice("undefined_metrics", f"Some are null: {'; '.join(found)}.")] if found else []
