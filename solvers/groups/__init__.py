"""One fit for each group of rows, with all the groups worked on at once."""

from solvers.groups.centring import shifted_terms, summarize_centred, unshifted, unshifted_lines
from solvers.groups.exchanging import MAX_GROWTH, exchanged
from solvers.groups.fits import GroupFits
from solvers.groups.refining import refine_groups
from solvers.groups.relations import GroupRelations
from solvers.groups.separate import solve_groups
from solvers.groups.shrinking import Population, fit_population, shrink_groups
from solvers.groups.summaries import GroupSummaries, record_width
from solvers.groups.summarize import peak_bytes, summarize_groups

__all__ = [
    "MAX_GROWTH",
    "GroupFits",
    "GroupRelations",
    "GroupSummaries",
    "Population",
    "exchanged",
    "fit_population",
    "peak_bytes",
    "record_width",
    "refine_groups",
    "shifted_terms",
    "shrink_groups",
    "solve_groups",
    "summarize_centred",
    "summarize_groups",
    "unshifted",
    "unshifted_lines",
]
