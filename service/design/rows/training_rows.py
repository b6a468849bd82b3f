"""A data set as blocks of terms, which is what the solvers read."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

from service.design.matrix import Terms
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset, Result, Share
from solvers.linalg.threads import ordered_map
from solvers.rows.source import Block, Rows, block_rows

_SPARSE_CACHE_BYTES = 1 << 30


def _block(terms: Terms, start: int, chunk: Chunk) -> Block:
    design = terms.design(chunk.values, terms.codes(chunk))
    return Block(design, terms.target(chunk), chunk.weights, start)


def _reduce_share(
    terms: Terms,
    sizes: tuple[int, int],
    task: Callable[[Block], Result],
    merge: Callable[[Result, Result], Result],
    share: Share,
) -> Result:
    return reduce(
        merge, ordered_map(lambda item: task(_block(terms, *item)), share.numbered(*sizes))
    )


class TrainingRows(Rows):
    def __init__(self, dataset: Dataset, terms: Terms, sparse_entries: float | None = None) -> None:
        """`sparse_entries` is the mean count in a row, for rows that came sparse."""
        self._dataset, self._terms = dataset, terms
        self.count, self.terms = dataset.profile.rows, terms.count
        self.sparse = terms.sparse or sparse_entries is not None
        self.costly_to_read = dataset.runner is not None or len(dataset.shares) > 1
        self.device = "cpu" if dataset.runner is None else "dask"
        entries = (sparse_entries or terms.entries) if self.sparse else terms.count
        most = block_rows(terms.count, entries)
        self._sizes = min(most, max(most // 10, 0 if self.sparse else 4 * terms.count)), most
        self.blocks = self.count // max(1, min(self._sizes[0], most // 2)) + len(dataset.shares)
        # Descent reads sparse rows many times, and they are small but slow to build.
        size = int(self.count * (16 * entries + 24))
        keep = self.sparse and dataset.runner is None
        self._keep = keep and dataset.workspace.try_hold(size, _SPARSE_CACHE_BYTES)
        self._blocks: list[Block] | None = None

    def reduce(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        if not self._keep:
            return self._read(task, merge)
        if self._blocks is None:
            self._blocks = self._read(lambda block: [block], list.__iadd__)
        return reduce(merge, ordered_map(task, self._blocks))

    def _read(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        dataset = self._dataset

        def results() -> Iterator[Result]:
            each = partial(_reduce_share, self._terms, self._sizes, task, merge)
            for done, result in enumerate(dataset.run(each, dataset.shares), 1):
                dataset.workspace.advance(0.5 + 0.45 * done / len(dataset.shares))
                yield result

        return reduce(merge, results())
