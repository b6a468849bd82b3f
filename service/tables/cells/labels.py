"""The labels of a key column, which stay in Arrow if a Python string for each would be slow."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from service.tables.table import Column
from solvers.linalg.arrays import Indices

# What a short Python string takes, with its place in a list.
STRING_BYTES = 64


class ArrowLabels(Sequence[str]):
    def __init__(self, texts: Column) -> None:
        self.texts = texts

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: Any) -> Any:
        return self.texts[index].as_py()

    def __iter__(self) -> Iterator[str]:
        labels: list[str] = self.texts.to_pylist()
        return iter(labels)


# By the labels, and then by whose codes they are. An entry goes when either of those does.
_codes: WeakKeyDictionary[ArrowLabels, WeakKeyDictionary[object, Indices]] = WeakKeyDictionary()


def looked_up_once(
    labels: Sequence[str], owner: object, look_up: Callable[[Sequence[str]], Indices]
) -> Indices:
    """The owner's codes for the labels. Batches often share one long list."""
    if not isinstance(labels, ArrowLabels):
        return look_up(labels)
    known = _codes.setdefault(labels, WeakKeyDictionary())
    return known[owner] if owner in known else known.setdefault(owner, look_up(labels))


def labels_at(labels: Sequence[str], codes: Indices) -> Sequence[str]:
    if isinstance(labels, ArrowLabels):
        return ArrowLabels(labels.texts.take(codes))
    return list(map(labels.__getitem__, codes.tolist()))


def texts_of(labels: Sequence[str]) -> Column:
    import pyarrow as pa

    if isinstance(labels, ArrowLabels):
        return labels.texts
    return pa.array(labels, pa.large_string())


def size_of(labels: Sequence[str]) -> int:
    if isinstance(labels, ArrowLabels):
        return int(labels.texts.nbytes)
    return len(labels) and len(labels) * (STRING_BYTES + len(labels[-1]))


def united(parts: list[Sequence[str]]) -> tuple[Sequence[str], Indices]:
    """The different labels, and the index among them of each that the parts hold in turn."""
    if any(isinstance(part, ArrowLabels) for part in parts):
        import pyarrow as pa

        encoded = pa.concat_arrays(list(map(texts_of, parts))).dictionary_encode()
        return ArrowLabels(encoded.dictionary), encoded.indices.to_numpy()
    union: dict[str, int] = {}
    codes = [union.setdefault(label, len(union)) for part in parts for label in part]
    return list(union), np.array(codes, np.intp)
