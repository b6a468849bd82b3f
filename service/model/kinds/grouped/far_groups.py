"""Refusing a fit in which rounding would spoil a group that lies far from the others."""

import numpy as np

from service.design.matrix import Design
from service.design.rows.keys import key_parts
from service.design.terms import Powers, factors_of
from service.runtime.errors import UnusableError, listing, quote
from solvers.groups import GroupFits, GroupSummaries
from solvers.groups.centring import recentred_terms
from solvers.linalg.arrays import EPSILON

# Of the spread of the group's target.
_MOST_ROUNDING = 1e-8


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
    parts = EPSILON * np.abs(fits.theta[:, 1:][:, shared] * summaries.mean.high[:, shared])
    spreads = np.linalg.norm(summaries.factor[:, :, -1], axis=1) / np.sqrt(summaries.weight)
    # A group with few rows to spare can have wild coefficients wherever it lies.
    far = (parts.sum(axis=1) > _MOST_ROUNDING * spreads) & (summaries.rows > 2 * design.width)
    for group in np.flatnonzero(far & (spreads > 0))[:1]:
        key = key_parts(keys[summaries.codes[group]], len(design.schema.positions("group_by")))
        raise UnusableError(
            "far_groups",
            f"The group {listing(key)} lies so far from the others that rounding would spoil its "
            f"term {quote(design.names[shared[parts[group].argmax()]])}. Measure that column from "
            "each group's own start, or fit the group on its own.",
        )
