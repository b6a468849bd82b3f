"""Threads that read one key column at once share its labels and their codes."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from numpy.testing import assert_array_equal

from service.design.rows import keys
from service.design.rows.chunks import Chunk
from service.tables.cells import keys as reading
from service.tables.cells.style import Style


def test_a_run_of_ids_is_spelled_once_and_looked_up_once(monkeypatch):
    def slowly(function, calls):
        def slow(*arguments):
            calls.append(time.sleep(0.02))
            return function(*arguments)

        return slow

    reader = reading.KeyReader("id", Style(), coded=True)
    index, lookups = keys.KeyIndex(0, ["2", "1", "0"], coded=True), []
    monkeypatch.setattr(reading, "str", slowly(str, []), raising=False)
    monkeypatch.setattr(keys, "codes_in", slowly(keys.codes_in, lookups))
    ids = np.arange(30) % 3

    def coded(_):
        places, labels = reader.read(pa.array(ids))
        return index(Chunk(places[:, None], {0: labels}))

    with ThreadPoolExecutor(3) as pool:
        for codes in pool.map(coded, range(3)):
            assert_array_equal(codes, 2 - ids)

    assert len(lookups) == 1
