"""Each feature's mean and standard deviation in training, before any term is made of it."""

from functools import partial

import numpy as np

from service.design.matrix import Design
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.design.terms import Numbers, Powers
from service.model.model import Model
from service.model.scoring import row_weights
from service.model.stored_spread import Spread
from service.model.training import Trained
from solvers.rows.fading import Fading


def feature_spread(model: Model) -> Spread | None:
    """None for a model that was not fitted here."""
    statistics, design = model.statistics, Design(model.spec.formula)
    if statistics.spread is not None or statistics.summary is None:
        return statistics.spread
    if (columns := _own_columns(design)) is None:
        return None
    summary, count = statistics.summary.summary(), len(design.schema.features)
    means, squares = np.zeros(count), np.zeros(count)
    if columns:
        places, centres = map(list, zip(*columns.values(), strict=True))
        means[list(columns)] = summary.centre.mean.high[places] + centres
        squares[list(columns)] = np.einsum("ij,ij->j", summary.factor, summary.factor)[places]
    return Spread(weights=np.full(count, summary.centre.weight), means=means, squares=squares)


def spread_to_store(trained: Trained, rows: Dataset, parent: Model | None) -> Spread | None:
    """It takes a pass over the rows, unless the sufficient statistics already hold it."""
    spec, statistics = trained.parameters.spec, trained.statistics
    earlier = None if parent is None else parent.statistics.spread
    plain = statistics.summary is not None and (
        spec.kind in ("least_squares", "penalized", "grouped")
        or (spec.loss == "huber" and spec.covariance == "ordinary")
    )
    if earlier is None and (parent or (plain and _has_own_columns(trained.design))):
        return None
    # Each group fades by its own rows, so none is older than another.
    fading = None if spec.kind == "grouped" else spec.fading
    task = partial(_chunk_spread, len(rows.schema.features), fading, rows.count)
    spread = rows.reduce_chunks(task, Spread.merge, (1, 1 << 17))
    if earlier is not None:
        spread = earlier.faded(fading.share(rows.count) if fading else 1.0).merge(spread)
    return spread


def _chunk_spread(
    features: int, fading: Fading | None, rows: int, start: int, chunk: Chunk
) -> Spread:
    weights = row_weights(chunk, fading, rows, start) if fading else chunk.weights
    return Spread.of(chunk.first_columns(features).values, weights)


def _has_own_columns(design: Design) -> bool:
    return (design.plain and not design.schema.imputes) or _own_columns(design) is not None


def _own_columns(design: Design) -> dict[int, tuple[int, float]] | None:
    """Each number's column, and the centre that was taken from it. None if one lacks that."""
    schema, found = design.schema, dict(design.powers)
    for term, span in design.spans:
        if isinstance(term, Powers) and term.through_origin:  # Its first power is x itself.
            found |= {j: (found[j][0], 0.0) for j in term.features}
        elif isinstance(term, Numbers):
            found |= {j: (span.start + j - term.first, 0.0) for j in term.features}
    found = {j: each for j, each in found.items() if j < len(schema.features)}
    numbers = (j for j, name in enumerate(schema.features) if schema.kind(name) == "number")
    return found if not schema.imputes and all(j in found for j in numbers) else None
