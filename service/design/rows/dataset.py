"""The one source of a fit's rows, whether they were uploaded or lie in files on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from service.design.columns.categories import check_levels
from service.design.columns.schema import Schema
from service.design.matrix import Design
from service.design.rows.chunks import Chunk, regroup
from service.design.rows.keys import KeyIndex, SeenKeys
from service.design.rows.labelled import Dropped
from service.design.rows.profile import Profile
from service.design.rows.sample import sample_size
from service.runtime.errors import UnusableError
from service.runtime.notices import Notice
from service.runtime.workspace import Workspace
from solvers.linalg.arrays import Indices, Mask
from solvers.linalg.threads import ordered_map
from solvers.rows.source import Block, Rows, block_rows

Result = TypeVar("Result")
# Runs a task on every part, on a cluster, and yields the results in order.
Runner: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
# Gives each row of a chunk its code. It may travel.
KeyCoder: TypeAlias = Callable[[Chunk], Indices]
# Says which rows to keep, of those from one position up to another. It may travel.
Choice: TypeAlias = Callable[[int, int], Mask]
_KEPT_SPARSE_BYTES = 1 << 30
_FEW_CELLS = 1 << 15


@dataclass(frozen=True)
class Part:
    """An upload or a stretch of a file. A file's can travel, since it holds no rows."""

    # Gives the usable rows. The first pass, at least, counts the others.
    read: Callable[[Dropped], Iterator[Chunk]]
    # Where it starts among the data set's rows.
    start: int = 0


class Dataset(Rows):
    """Creating one reads every row once, for `profile`. The solvers take it once `encoded`."""

    design: Design
    # The names of a source's files.
    files: Sequence[str] = ()
    # A trial fit is only scored, so its rows may lack what the formula needs of all the rows.
    trial = False
    _block: Callable[[int, Chunk], Block]

    def __init__(
        self,
        parts: list[Part],
        schema: Schema,
        workspace: Workspace,
        *,
        keep_sample: bool = False,
        runner: Runner | None = None,
        entries_per_row: float | None = None,
    ) -> None:
        """`entries_per_row` is the mean count, for rows that came sparse."""
        self.schema, self.workspace, self._runner = schema, workspace, runner
        self._entries_per_row, self._parts = entries_per_row, parts
        self.costly_to_read = runner is not None or len(parts) > 1
        self.device = "cpu" if runner is None else "dask"
        self.notices: list[Notice] = []
        self._read_profile(sample_size(len(schema.features)) if keep_sample else 0)

    def __copy__(self) -> Self:
        """In a fifth of the default's time."""
        rows = object.__new__(type(self))
        vars(rows).update(vars(self))
        return rows

    def _map_parts(self, task: Callable[[Part], Result]) -> Iterable[Result]:
        return (self._runner or map)(task, self._parts)

    def _read_profile(self, sample_rows: int) -> None:
        settings, total, parts = self.workspace.settings, None, list[Part]()
        # A workspace cannot travel to a cluster.
        check = self._check if self._runner is None else partial(check_levels, settings=settings)
        profiles = self._map_parts(partial(_profile, self.schema, sample_rows, check))
        for done, (part, profile) in enumerate(zip(self._parts, profiles, strict=True), 1):
            start = 0 if total is None else total.rows
            if profile.rows:
                parts.append(Part(part.read, start))
            total = profile if total is None else total.add(profile)
            self._check(self.schema, total)
            self.workspace.advance(0.5 * done / len(self._parts))
        assert total is not None
        for seen in total.keys.values():
            seen.settle()
            self._check(self.schema, total)
        self.profile, self.count, self._parts = total, total.rows, parts

    def _check(self, schema: Schema, profile: Profile) -> None:
        check_levels(schema, profile, self.workspace.settings)
        if profile.keys:
            purpose = "Holding the values of the key columns"
            self.workspace.reserve_at_least(profile.key_bytes, purpose)

    def subset(self, keep: Choice, *, profiled: bool = True) -> Self:
        """Profiled afresh, so that it owes nothing to the other rows. Scoring needs no profile."""
        rows = copy(self)
        rows._parts = [Part(partial(_kept, part, keep)) for part in self._parts]
        if profiled:
            rows._read_profile(self.profile.sample_rows)
            rows.profile.dropped = self.profile.dropped
        return rows

    def read_from(self, part: Part) -> Self:
        """The same rows in another order, which this machine holds."""
        rows = copy(self)
        rows._parts, rows._runner, rows.costly_to_read, rows.device = [part], None, False, "cpu"
        return rows

    def using(self, workspace: Workspace) -> Self:
        """For a trial fit, whose memory and warnings are its own."""
        rows = copy(self)
        rows.workspace, rows.notices, rows.trial = workspace, [], True
        return rows

    def chunks(self) -> Iterator[Chunk]:
        """Read on this machine, even if there is a cluster."""
        for part in self._parts:
            yield from part.read(Dropped())

    def gathered(self, column: Callable[[Chunk], NDArray[Any]]) -> NDArray[Any]:
        """One value for each row. Claim their memory first."""
        pieces = self.reduce_chunks(lambda _, chunk: [column(chunk)], list.__iadd__, (1, 1 << 20))
        return np.concatenate(pieces)

    def key_index(self, position: int, known: list[str] | None = None) -> KeyIndex:
        """For the key column at that position: the `known` values, and then these rows' others."""
        coded = self.schema.kind_at(position) == "code"
        seen = self.profile.keys[self.schema.first_readings()[position]]
        return KeyIndex(position, known or [], coded=coded).extended(seen)

    def encoded(self, design: Design, keys: Sequence[KeyCoder] = ()) -> Self:
        """The same rows, as blocks of this design's columns, with these keys."""
        design.check_width(self.workspace.settings)
        if self._entries_per_row is not None and not design.plain:
            raise UnusableError(
                "conflicting_option",
                "X_sparse takes no degree, interactions, key columns, or formula of more than its "
                "columns in order. Send terms as columns.",
            )
        rows = copy(self)
        rows._encode(design, keyed=bool(keys))
        rows._block = partial(_block, design, keys, rows.sparse)
        return rows

    def _encode(self, design: Design, *, keyed: bool) -> None:
        self.design, self.terms = design, design.width
        self.sparse = design.is_sparse_for(self.count) or self._entries_per_row is not None
        entries = (self._entries_per_row or design.entries) if self.sparse else design.width
        most = block_rows(design.width, entries)
        least = max(most // 10, 0 if self.sparse else 4 * design.width)
        if keyed:  # A block's result has a line for each key.
            least = max(least, *(len(seen.texts) for seen in self.profile.keys.values()))
        self._sizes = min(most, least), most
        self.blocks = self.count // max(1, min(self._sizes[0], most // 2)) + len(self._parts)
        # Descent reads sparse rows many times, and they are small but slow to build.
        size = int(self.count * (16 * entries + 24))
        self._keeps_blocks = self._runner is None and (
            self.count * design.width <= _FEW_CELLS
            or (self.sparse and self.workspace.try_hold(size, _KEPT_SPARSE_BYTES))
        )
        self._blocks: list[Block] = []

    def keep_blocks(self, keys: int) -> None:
        """Code the keys once and not on every pass, if there is memory to spare."""
        if self._runner is None and not self.sparse and not self._keeps_blocks:
            self._keeps_blocks = self.workspace.try_hold(8 * self.count * (self.terms + keys + 2))

    def reduce(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        block = self._block  # A task may travel to another machine; `self` must not.
        if not self._keeps_blocks:
            return self.reduce_chunks(lambda *at: task(block(*at)), merge, self._sizes)
        self._blocks = self._blocks or self.reduce_chunks(
            lambda *at: [block(*at)], list.__iadd__, self._sizes
        )
        return reduce(merge, ordered_map(task, self._blocks))

    def coded(self) -> Self:
        if not (design := self.design).mostly_indicators:
            return self
        rows, most = copy(self), block_rows(design.width, design.entries)
        rows._block, rows._keeps_blocks = partial(_coded_block, design), False
        rows._sizes = min(self._sizes[0], most), most
        return rows

    def reduce_chunks(
        self,
        task: Callable[[int, Chunk], Result],
        merge: Callable[[Result, Result], Result],
        sizes: tuple[int, int] = (1, 1 << 14),
    ) -> Result:
        """`reduce` over the features themselves. `task` also gets the count of rows before."""

        def results() -> Iterator[Result]:
            each = self._map_parts(partial(_reduce_part, task, merge, sizes))
            for done, found in enumerate(each, 1):
                self.workspace.advance(0.5 + 0.45 * done / len(self._parts))
                yield from found

        return reduce(merge, results())


def _kept(part: Part, keep: Choice, dropped: Dropped) -> Iterator[Chunk]:
    at = part.start
    for chunk in part.read(dropped):
        at += len(chunk)
        if (rows := keep(at - len(chunk), at)).any():
            yield chunk if rows.all() else chunk.take(rows)


def _profile(
    schema: Schema, sample_rows: int, check: Callable[[Schema, Profile], None], part: Part
) -> Profile:
    profile = Profile(
        sample_rows, schema, keys={j: SeenKeys() for j in schema.first_readings().values()}
    )
    for chunk in part.read(profile.dropped):
        profile.see(chunk)
        check(schema, profile)
    return profile


def _reduce_part(
    task: Callable[[int, Chunk], Result],
    merge: Callable[[Result, Result], Result],
    sizes: tuple[int, int],
    part: Part,
) -> list[Result]:
    """One result, or none if the part has no rows left."""

    def numbered() -> Iterator[tuple[int, Chunk]]:
        start = part.start
        for chunk in regroup(part.read(Dropped()), *sizes):
            yield start, chunk
            start += len(chunk)

    total: list[Result] = []
    for result in ordered_map(lambda item: task(*item), numbered()):
        total = [merge(total.pop(), result) if total else result]
    return total


def _block(
    design: Design, keys: Sequence[KeyCoder], sparse: bool, start: int, chunk: Chunk
) -> Block:
    matrix, offset = design.matrix(chunk.values, design.codes(chunk), as_csr=sparse), None
    for position in design.schema.positions("exposure_column"):
        offset = np.log(chunk.values[:, position])
    codes = tuple(key(chunk) for key in keys)
    return Block(matrix, design.target(chunk), chunk.weights, start, codes, offset)


def _coded_block(design: Design, start: int, chunk: Chunk) -> Block:
    matrix = design.coded(chunk.values, design.codes(chunk))
    return Block(matrix, design.target(chunk), chunk.weights, start)
