"""The graph of a factor's levels. Each row of a CSR array links those that it has entries for."""

import numpy as np

from solvers.linalg.arrays import Indices, Matrix, dot


def connected_sets(links: Matrix) -> Indices:
    """Each level's set, numbered from 0. Every row must have an entry.

    A few links of each level join nearly all that will be joined. The rest are then only looked
    up, which is much quicker than following them (Sutton, Ben-Nun and Barak, 2018).
    """
    size, counts = links.shape[1], np.diff(links.indptr)
    firsts, stride = links.indices[links.indptr[:-1]], max(1, links.nnz // (3 * size))
    sets = _joined(size, firsts.repeat(counts)[::stride], links.indices[::stride])
    left, right = sets[firsts].repeat(counts), sets.take(links.indices)
    apart = np.flatnonzero(left != right)
    return np.asarray(_joined(sets.max() + 1, left[apart], right[apart])[sets], np.intp)


def _joined(size: int, left: Matrix, right: Matrix) -> Matrix:
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(left)), (left, right)), (size, size))
    graph.has_canonical_format = True  # Repeated links do no harm, so skip the sort.
    return csgraph.connected_components(graph, directed=False)[1]


def band_order(links: Matrix, widest: int) -> tuple[Indices, Indices, int] | None:
    """An order in which linked levels are near, each level's place in it, and the band's width."""
    from scipy.sparse import block_array, csgraph

    size, starts = links.shape[1], links.indptr[:-1]
    if links.nnz and _outgrows(links, widest):
        return None
    graph = block_array([[None, links.T], [links, None]], format="csr")
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    order = order[order < size]
    places = np.argsort(order)
    met = places[links.indices]
    reach = (np.maximum.reduceat(met, starts) - np.minimum.reduceat(met, starts)).max(initial=0)
    return (order, places, int(reach) + 1) if reach < widest else None


def _outgrows(links: Matrix, width: int) -> bool:
    """Whether a few steps from one level reach more levels than a band so wide has room for."""
    reached = np.zeros(links.shape[1])
    reached[links.indices[links.nnz // 2]] = 1.0
    for steps in (1, 2):
        reached = np.sign(dot(np.sign(links @ reached), links))
        if reached.sum() > 2 * steps * width:
            return True
    return False
