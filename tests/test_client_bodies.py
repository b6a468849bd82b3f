"""What a frame puts on the wire grows with its rows alone."""

import polars as pl
import pyarrow as pa
import pytest

from fitline._bodies import rows_body


@pytest.mark.parametrize("rows", [slice(7, 12), slice(None)], ids=["few", "all"])
def test_polars_text_is_sent_once_and_only_for_the_rows_given(rows):
    text = pl.format("a name too long to lie in its view {}", pl.int_range(300_000))
    frame = pl.select(text=pl.when(pl.int_range(300_000) % 9 > 0).then(text)).with_columns(
        raw=pl.col("text").cast(pl.Binary),
        listed=pl.concat_list("text"),
        fixed=pl.concat_arr("text"),
        nested=pl.struct("text"),
    )[rows]
    sent = b"".join(rows_body(frame, None, None, {}).pieces())
    assert len(sent) < 2000 + 60 * frame.width * len(frame)
    arrived = pl.from_arrow(pa.ipc.open_stream(sent).read_all())
    assert arrived.cast(frame.schema).equals(frame)
