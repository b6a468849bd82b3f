"""Ids written as text take a short cut only where it changes none of them."""

import pyarrow as pa
import pytest

from service.tables.cells.keys import KeyReader
from service.tables.cells.style import Style


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("odd", ["0", "-3", "007", "00", "0x1F", "+5", "1e2", "1_0"])
def test_a_long_column_of_ids_keeps_each_spelling(kind, odd):
    cells = [*map(str, range(1, 2000)), odd]
    codes, labels = KeyReader("id", Style(), coded=False).read(pa.array(cells, kind))
    assert [labels[int(code)] for code in codes] == cells
