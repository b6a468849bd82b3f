"""Most dates are read by Arrow, whose strptime is more lenient than Python's."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from service.features.v2.text_tensors import iso_days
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


def test_the_first_days_of_each_month_are_told_from_those_that_roll_over():
    moments = [datetime(2023, 1, 1) + timedelta(days=day) for day in range(731)]
    for form in ("%d/%m/%Y", "%m/%d/%y %H:%M", "%B %d, %Y"):
        days = to_days(pa.array([each.strftime(form) for each in moments]), "day", Style(), form)

        assert days.tolist() == [(each - EPOCH).days for each in moments]


# Each ending, and the seconds that it adds in a zone that is two hours ahead of UTC.
ENDINGS = {
    "": -7200,
    "Z": 0,
    " UTC": 0,
    "-05:30": 19_800,
    ".25": -7199.75,
    ".123456789": 0.123456 - 7200,
    ".999999999Z": 0.999999,
    ".1234567 UTC": 0.123456,
}


@pytest.mark.parametrize("usual", ENDINGS)
@pytest.mark.parametrize("odd", ENDINGS)
def test_one_time_may_be_spelled_unlike_the_rest_of_a_long_column(usual, odd):
    seconds, endings = range(-(10**7), 10**9, 3_000_017), [usual] * 337
    endings[5] = odd  # Not among the cells that are tried first.
    pairs = list(zip(seconds, endings, strict=True))
    texts = [f"{EPOCH + timedelta(0, second)}{ending}" for second, ending in pairs]

    days = to_days(pa.array(texts), "time", Style(), None, timezone(timedelta(hours=2)))

    expected = [second + ENDINGS[ending] for second, ending in pairs]
    assert (days * 86_400).tolist() == pytest.approx(expected, abs=4e-7, rel=0)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_long_column_of_times_keeps_its_gaps_and_refuses_a_day_that_does_not_exist(ending):
    texts = [f"2024-02-28 10:00:00{ending}"] * 300
    texts[3:5] = "NA", f" {texts[0]} "
    days = to_days(pa.array(texts), "time", Style(), None)
    assert np.isnan(days[3])
    assert len({*np.delete(days, 3)}) == 1

    texts[6] = texts[6].replace("28", "30")
    with pytest.raises(RowError) as caught:
        to_days(pa.array(texts), "time", Style(), None)
    assert (caught.value.code, caught.value.index) == ("not_a_date", 6)


@pytest.mark.parametrize("text", ["0000-01-01", "0000-12-31 23:00:00-05:00"])
def test_the_year_zero_is_refused_even_alone(text):
    with pytest.raises(RowError):
        to_days(pa.array([text]), "day", Style(), None)
    assert iso_days((b"\x0a\0\0\0" + text[:10].encode()) * 20, 20, UTC) is None
    assert to_days(pa.array(["0001-01-01"]), "day", Style(), None).tolist() == [-719_162]
