"""Files that a shortcut once took for something else."""

import io
import json
import zipfile

import pyarrow.parquet as pq
import pytest

from fitline import media
from service.runtime.settings import MIB
from tests import tables
from tests.servers import expect


def test_a_picture_is_not_measured_as_a_sheet(server):
    body = io.BytesIO(tables.workbook({"x": [1, 2, 3], "y": [3, 5, 7]}))
    with zipfile.ZipFile(body, "a") as archive:
        archive.writestr("xl/media/image1.jpeg", b"\xff\xd8\xff r=\x07kQzW8\x00<c\x01")

    reply = server.send("/fit", body.getvalue(), media.XLSX, target="y")

    assert expect(reply, 201)["coefficients"] == pytest.approx([2])


@pytest.mark.parametrize(("early", "late"), [(None, "a note"), (3.0, 2.5)])
def test_a_kept_column_that_starts_with_a_gap_takes_its_later_values(server, early, late):
    model = server.fit(records=[{"x": 1, "y": 2}, {"x": 2, "y": 4}], target="y")["model"]
    values = [None, *[early] * (MIB // 16), late]
    lines = "\n".join(json.dumps({"x": 1, "kept": value}) for value in values)

    reply = server.send(
        "/predict", lines, media.NDJSON, {"Accept": media.PARQUET}, model=model, keep="kept"
    )

    assert reply.status_code == 200, reply.text
    assert pq.read_table(io.BytesIO(reply.content))["kept"].to_pylist() == values
