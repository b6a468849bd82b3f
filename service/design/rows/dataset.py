"""A request's rows in shares, whether this machine reads them or a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from service.design.columns.categories import check_levels
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk, regroup
from service.design.rows.labelled import Dropped
from service.design.rows.parts import Part
from service.design.rows.profile import Profile
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from solvers.rows.splits import Holdout

Result = TypeVar("Result")


class Runner(Protocol):
    """Runs a task on every share, here or elsewhere, and yields the results in order."""

    def __call__(
        self, task: Callable[[Any], Result], shares: Sequence[Any]
    ) -> Iterable[Result]: ...


@dataclass(frozen=True)
class Share:
    """One part's training rows, or its held-out ones."""

    part: Part
    # Where the part starts among all usable rows, and where the share starts among its like.
    offset: int = 0
    start: int = 0
    holdout: Holdout | None = None
    held: bool = False

    def chunks(self, dropped: Dropped | None = None) -> Iterator[Chunk]:
        at = self.offset
        for chunk in self.part.chunks(dropped or Dropped()):
            at += len(chunk)
            if self.holdout is not None:
                chunk = chunk.take(self.holdout.mask(at - len(chunk), at) == self.held)
            if len(chunk):
                yield chunk

    def numbered(self, least: int, most: int) -> Iterator[tuple[int, Chunk]]:
        start = self.start
        for chunk in regroup(self.chunks(), least, most):
            yield start, chunk
            start += len(chunk)


def _profile(schema: Schema, sample_rows: int, settings: Settings, share: Share) -> Profile:
    profile = Profile(sample_rows)
    for chunk in share.chunks(profile.dropped):
        profile.see(chunk)
        check_levels(schema, profile, settings)
    return profile


class Dataset:
    """Creating one reads every row once, for `profile`."""

    def __init__(
        self,
        shares: list[Share],
        schema: Schema,
        sample_rows: int,
        workspace: Workspace,
        runner: Runner | None = None,
    ) -> None:
        self.schema, self.workspace, self.runner = schema, workspace, runner
        self.profile = Profile(sample_rows)
        self.shares = []
        task = partial(_profile, schema, sample_rows, workspace.settings)
        for done, profile in enumerate(self.run(task, shares)):
            if profile.rows:
                start = self.profile.rows
                offset = start if shares[done].holdout is None else shares[done].offset
                self.shares.append(replace(shares[done], start=start, offset=offset))
            self.profile.add(profile)
            check_levels(schema, self.profile, workspace.settings)
            workspace.advance(0.5 * (done + 1) / len(shares))

    def run(self, task: Callable[[Share], Result], shares: list[Share]) -> Iterable[Result]:
        return map(task, shares) if self.runner is None else self.runner(task, shares)

    def split(self, holdout: Holdout) -> tuple["Dataset", list[Share]]:
        """The training rows, profiled afresh so that they owe nothing to the rest; the rest."""
        shares = [replace(share, holdout=holdout) for share in self.shares]
        training = Dataset(
            shares, self.schema, self.profile.sample_rows, self.workspace, self.runner
        )
        training.profile.dropped = self.profile.dropped
        return training, [replace(share, held=True) for share in shares]
