"""A model's errors on labelled rows."""

import math
from dataclasses import dataclass

import numpy as np

from service.design.rows.chunks import Chunk
from service.design.terms.term import Codes
from service.model.predictor import (
    Predictor,
    averaged_notices,
    imputed_notices,
    inestimable_notices,
)
from service.runtime.notices import Notice, notice
from service.runtime.workspace import Workspace
from solvers.inference.scores import Scores
from solvers.linalg.arrays import Floats, Mask
from solvers.rows.fading import Fading


def defined(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def fit_metrics(mse: float, r2: float | None) -> dict[str, float | None]:
    return {"mse": defined(mse), "rmse": defined(math.sqrt(mse)), "r2": defined(r2)}


def row_weights(chunk: Chunk, fading: Fading | None, rows: int, start: int) -> Floats:
    """For a chunk that lies at `start` among so many `rows`."""
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    return weights if fading is None else weights * fading.weights(rows, start, start + len(chunk))


def claim_errors(workspace: Workspace, rows: int, *, weighted: bool) -> None:
    """The median keeps each row's error, and its weight and rank if it has a weight."""
    workspace.reserve((48 if weighted else 16) * rows, "The median error")


@dataclass
class Fitted:
    """What a model makes of some rows."""

    values: Floats
    codes: Codes
    # Rows that have a level which training did not see, and rows that training cannot decide.
    unseen: Mask
    inestimable: Mask
    # Rows that are filled where training had no gap.
    imputed: Mask

    @staticmethod
    def of(predictor: Predictor, chunk: Chunk, *, allow_unseen: bool = True) -> "Fitted":
        codes = predictor.codes(chunk)
        unseen, nothing = np.zeros((2, len(chunk)), bool)
        for position, rows in predictor.unseen(chunk, codes):
            if not allow_unseen:
                raise predictor.unseen_error(chunk, position, rows)
            unseen |= rows
        with np.errstate(all="ignore"):
            values = predictor.fitted(chunk.values, codes)
            unsure = predictor.inestimable(chunk.values, codes)
        imputed = predictor.design.unforeseen_gaps(chunk)
        return Fitted(values, codes, unseen, nothing if unsure is None else unsure, imputed)

    def take(self, rows: Mask) -> "Fitted":
        codes = {position: each[rows] for position, each in self.codes.items()}
        flags = self.unseen[rows], self.inestimable[rows], self.imputed[rows]
        return Fitted(self.values[rows], codes, *flags)


@dataclass
class Tally:
    scores: Scores
    rows: int
    averaged: int
    inestimable: int
    imputed: int

    @staticmethod
    @np.errstate(all="ignore")
    def of(predictor: Predictor, chunk: Chunk, fitted: Fitted, *, in_logs: bool = False) -> "Tally":
        if in_logs:
            scores = Scores.of(np.log(chunk.y), fitted.values, chunk.weights)
        else:
            scores = predictor.scores(chunk, fitted.values)
        flags = fitted.unseen, fitted.inestimable, fitted.imputed
        return Tally(scores, len(chunk), *(int(np.count_nonzero(each)) for each in flags))

    def add(self, other: "Tally") -> "Tally":
        return Tally(
            self.scores.merge(other.scores),
            self.rows + other.rows,
            self.averaged + other.averaged,
            self.inestimable + other.inestimable,
            self.imputed + other.imputed,
        )

    def notices(self, what: str = "row") -> list[Notice]:
        notices = averaged_notices(self.averaged, what) + imputed_notices(self.imputed, what)
        return notices + inestimable_notices(self.inestimable, what)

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
    if "auc" in metrics:
        reasons = {"auc": "auc needs rows with each outcome"}
    elif "deviance" in metrics:
        reasons = {"deviance": "the deviance overflows float64"}
    found = [reason for name, reason in reasons.items() if metrics[name] is None]
    return [notice("undefined_metrics", f"Some are null: {'; '.join(found)}.")] if found else []
