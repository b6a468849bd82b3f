"""Most dates are read by Arrow, whose strptime is more lenient than Python's."""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from service.runtime.errors import RowError
from service.tables.cells.dates import FORMATS, to_days
from service.tables.cells.style import Style

EPOCH = datetime(1970, 1, 1)


def test_every_format_reads_as_python_reads_it():
    moments = [
        datetime(1969, 1, 1) + step * timedelta(days=233, minutes=427.3) for step in range(99)
    ]
    for form in FORMATS:
        texts = [moment.strftime(form) for moment in moments]
        expected = [(datetime.strptime(text, form) - EPOCH) / timedelta(days=1) for text in texts]

        days = to_days(pa.array(texts), "day", Style(), form)

        assert days.tolist() == pytest.approx(expected, abs=1e-9), form


@pytest.mark.parametrize(
    "text",
    [
        "29/2/2023",
        "31/2/2023",
        "30/2/2024",
        "31/4/2024",
        "31/11/2024",
        "5/6/24",
        "5/6/202",
        "0/6/2024",
    ],
)
def test_a_day_that_does_not_exist_is_refused(text):
    with pytest.raises(RowError) as caught:
        to_days(pa.array(["29/2/2024", None, text]), "day", Style(), "%d/%m/%Y")

    assert (caught.value.code, caught.value.index) == ("not_a_date", 2)


@pytest.mark.parametrize(
    ("text", "form"), [("15/02/2", "%d/%m/%y"), ("15/02/2021:30", "%d/%m/%y %H:%M")]
)
def test_a_date_that_is_cut_short_or_run_together_is_refused(text, form):
    with pytest.raises(RowError):
        to_days(pa.array([text]), "day", Style(), form)


def test_dates_written_as_digits_may_come_as_floats():
    assert to_days(pa.array([19700103.0]), "day", Style(), "%Y%m%d").tolist() == [2]
