"""A model's errors on labelled rows."""

from dataclasses import dataclass

import numpy as np

from service.design.rows.chunks import Chunk
from service.model.describing import defined
from service.model.predictor import Predictor, averaged_notices, inestimable_notices
from service.runtime.notices import Notice, notice
from solvers.inference.scores import Scores


@dataclass
class Tally:
    scores: Scores | None = None
    rows: int = 0
    # Rows that had a level which training did not see.
    averaged: int = 0
    inestimable: int = 0

    def see(self, predictor: Predictor, chunk: Chunk, *, allow_unseen: bool) -> None:
        codes = predictor.terms.codes(chunk)
        unseen = np.zeros(len(chunk), bool)
        for position, rows in predictor.unseen(chunk, codes):
            if not allow_unseen:
                raise predictor.unseen_error(chunk, position, rows)
            unseen |= rows
        with np.errstate(all="ignore"):
            predicted = predictor.predict(chunk.values, codes)
            unsure = predictor.inestimable(chunk.values, codes)
        scores = Scores.of(chunk.y, predicted, chunk.weights)
        self.add(Tally(scores, len(chunk), unseen.sum(), 0 if unsure is None else unsure.sum()))

    def add(self, other: "Tally") -> "Tally":
        if other.scores is not None:
            self.scores = other.scores if self.scores is None else self.scores.merge(other.scores)
        self.rows, self.averaged = self.rows + other.rows, self.averaged + int(other.averaged)
        self.inestimable += int(other.inestimable)
        return self

    def notices(self, what: str = "row") -> list[Notice]:
        return averaged_notices(self.averaged, what) + inestimable_notices(self.inestimable, what)

    def metrics(self) -> dict[str, float | None]:
        assert self.scores is not None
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
