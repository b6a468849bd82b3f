"""Refusing a fit in which rounding would spoil a group that lies far from the others."""

import numpy as np

from service.design.matrix import Design
from service.design.rows.keys import key_parts
from service.design.terms import Powers, factors_of
from service.runtime.errors import UnusableError, listing, quote
from solvers.groups import GroupFits, GroupSummaries
from solvers.groups.centring import recentred_terms
from solvers.linalg.arrays import EPSILON, Floats, Mask

# Of the spread of the group's target.
_MOST_ROUNDING = 1e-8
# Below this share of a column's length, the solver takes what is new in it for rounding.
_LOST = 1e-12


def check_far_groups(
    design: Design, summaries: GroupSummaries, fits: GroupFits, keys: list[str]
) -> None:
    """Some powers in products must keep the centre of all the rows, and far from it they cancel."""
    own = set(recentred_terms(design.basis)) if design.basis else set()
    shared = [
        column
        for term, span in design.spans
        if any(isinstance(factor, Powers) for factor in factors_of(term))
        for column in range(span.start, span.stop)
        if column not in own
    ]
    if not shared:
        return
    spreads = np.sqrt(np.einsum("gij,gij->gj", *[summaries.factor] * 2) / summaries.weight[:, None])
    sizes, spreads = np.hypot(summaries.mean.high, spreads), spreads[:, -1]
    parts = EPSILON * np.abs(fits.theta[:, 1:][:, shared] * sizes[:, shared])
    far = parts.sum(axis=1) > _MOST_ROUNDING * spreads
    # A power that is lost altogether has no large coefficient to show it.
    tied = np.flatnonzero(fits.relations.tied)
    far[tied] |= _loses_a_power(design, summaries.take(tied), set(shared))
    # A group with few rows to spare can have wild coefficients wherever it lies.
    far &= summaries.rows > 2 * design.width
    for group in np.flatnonzero(far & (spreads > 0))[:1]:
        key = key_parts(keys[summaries.codes[group]], len(design.schema.positions("group_by")))
        raise UnusableError(
            "far_groups",
            f"The group {listing(key)} lies so far from the others that rounding would spoil its "
            f"term {quote(design.names[shared[parts[group].argmax()]])}. Measure that column from "
            "each group's own start, or fit the group on its own.",
        )


@np.errstate(all="ignore")
def _loses_a_power(design: Design, summaries: GroupSummaries, shared: set[int]) -> Mask:
    """Each power adds as small a share to the one before as the square adds to the first."""

    def direction(column: int) -> Floats:
        mean = summaries.mean.high[:, column] * np.sqrt(summaries.weight)
        raw = np.column_stack([summaries.factor[:, :, column], mean])
        return np.asarray(raw / np.linalg.norm(raw, axis=1, keepdims=True))

    keys, lost = list(design.keys()), np.zeros(len(summaries), bool)
    for term, span in design.spans:
        columns = [j for j in range(span.start, span.stop) if j in shared]
        for factor in (each for each in factors_of(term) if isinstance(each, Powers)):
            for position in factor.features:
                firsts, squares = (
                    [j for j in columns if (position, suffix) in keys[j]] for suffix in ("", "^2")
                )
                for first, square in zip(firsts, squares, strict=False):
                    a, b = direction(first), direction(square)
                    share = np.linalg.norm(b - a * (a * b).sum(axis=1, keepdims=True), axis=1)
                    lost |= (share > _LOST) & (share**factor.degree < _LOST)
    return lost
