"""Ids written as text take a short cut only where it changes none of them."""

import numpy as np
import pyarrow as pa
import pytest

from service.design.rows.chunks import Chunk
from service.design.rows.keys import KeyIndex, SeenKeys
from service.tables.cells.keys import KeyReader
from service.tables.cells.style import Style


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("odd", ["0", "-3", "007", "00", "0x1F", "+5", "1e2", "1_0"])
def test_a_long_column_of_ids_keeps_each_spelling(kind, odd):
    cells = [*map(str, range(1, 2000)), odd]
    codes, labels = KeyReader("id", Style(), coded=False).read(pa.array(cells, kind))
    assert [labels[int(code)] for code in codes] == cells


def test_a_long_run_of_ids_is_numbered_by_size():
    ids = np.random.default_rng(0).integers(5, 40_000, size=50_000)
    codes, labels = KeyReader("id", Style(), coded=True).read(pa.array(ids))
    chunk, seen = Chunk(codes[:, None], {0: labels}), SeenKeys()
    seen.see(chunk, 0)
    seen.settle()
    index = KeyIndex(0, [], coded=True).extended(seen)
    distinct, places = np.unique(ids, return_inverse=True)
    assert index.labels == list(map(str, distinct))
    assert np.array_equal(index(chunk), places)
