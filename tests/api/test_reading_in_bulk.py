"""The readers that take many cells at once agree with those that take one at a time."""

import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitline import media
from service.tables.cells.levels import to_clean
from service.tables.formats.csv_records import single_spaced
from tests.oracles import theta_of
from tests.servers import expect
from tests.tables import fit, predictions


@given(st.lists(st.text("a1 \t", max_size=8), min_size=1), st.sampled_from(["\n", "\r\n", "\r"]))
def test_runs_of_spaces_become_one(lines, ending):
    found = single_spaced(memoryview(ending.join(lines).encode()))

    assert bytes(found).decode() == ending.join(" ".join(line.split()) for line in lines)


def test_every_space_that_python_strips_is_noticed():
    spaces = [letter for letter in map(chr, range(sys.maxunicode)) if letter.isspace()]
    # Some spaces are not in composed form, and would give the others away.
    for space in spaces:
        texts = pa.array([f"é{space}", f"{space}é"])
        assert pc.match_substring_regex(texts, to_clean(texts)).true_count == 2


@pytest.mark.parametrize("options", [{"absorb": "town"}, {"categorical": "town"}])
@pytest.mark.parametrize("respelt", ["Ma\u0301laga {}", "\u3000Málaga {}\u00a0"])
def test_many_accented_names_match_however_they_are_written(server, name, options, respelt):
    plain, other = ([form.format(k) for k in range(100)] for form in ("Málaga {}", respelt))
    table = {"town": plain + other, "x": [0] * 100 + [1] * 100, "y": range(200)}

    expect(fit(server, table, name=name, **options), 201)

    found = predictions(server, name, {"town": other, "x": [0] * 100}, "csv")
    assert found == pytest.approx(range(100), abs=1e-9)


@pytest.mark.parametrize("index", [pa.int8(), pa.int32()])
def test_short_batches_may_each_have_a_dictionary_of_their_own(server, name, index):
    """Together they have more values than int8 can number."""
    schema = pa.schema({"t": pa.dictionary(index, pa.string()), "y": pa.float64()})
    with pa.ipc.new_stream(body := io.BytesIO(), schema) as writer:
        for k in range(200):
            towns = pa.DictionaryArray.from_arrays(pa.array([1, 0], index), [f"t{k:03}", "base"])
            writer.write_batch(pa.record_batch([towns, pa.array([-1.0, k])], schema))

    model = server.send("/fit", body.getvalue(), media.ARROW_STREAM, target="y", name=name)
    reply = server.send("/predict", body.getvalue(), media.ARROW_STREAM, model=name, keep="t")

    np.testing.assert_allclose(theta_of(expect(model, 201)), [-1, *range(1, 201)], atol=1e-9)
    assert expect(reply, 200)["kept"]["t"][-3:] == ["t198", "base", "t199"]
    assert reply.json()["predictions"][1::2] == pytest.approx(range(200), abs=1e-9)
