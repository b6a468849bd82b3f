"""Calendar terms, time zones, and the ways in which a formula's dates arrive."""

import numpy as np
import pandas as pd
import pytest

from tests.api.test_formulas import PARQUET, RICH, TRAIN, attempt, fit, predict
from tests.oracles import assert_near, codes, theta_of
from tests.servers import expect, refusal


@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_a_time_with_no_zone_is_local_and_every_form_agrees(server, zone):
    moments = pd.Series(pd.date_range("2023-03-20", "2023-11-05", freq="173min", tz="UTC"))
    local = moments.dt.tz_convert(zone)
    y = 24.0 * local.dt.day_of_week + local.dt.hour + 1000 * local.dt.month
    naive = local.dt.tz_localize(None)
    forms = [
        moments,
        naive,
        naive.astype(str),
        local.astype(str),
        naive.dt.strftime("%d/%m/%Y %H:%M"),
    ]

    for column in forms:
        body = pd.DataFrame({"t": column, "y": y}).to_parquet()
        query = {"formula": "y ~ hour_of_week(t) + month(t)", "timezone": zone}
        model = expect(server.send("/fit", body, PARQUET, **query), 201)
        slopes = dict(zip(model["terms"], model["coefficients"], strict=True))

        assert model["metrics"]["train"]["rmse"] < 1e-6
        assert (slopes["hour_of_week(t)[25]"], slopes["month(t)[4]"]) == pytest.approx((25, 1000))
        for _ in range(2):  # The second finds the model in the cache, and takes the short way.
            one = server.predict(model=model["model"], records=[{"t": str(column[100])}])
            assert one["predictions"] == pytest.approx([y[100]])


def test_the_last_microsecond_of_a_day_is_in_that_day(server):
    days = pd.date_range("1965-01-01", periods=700, freq="37D")
    ends = days - pd.Timedelta(microseconds=1)
    frame = pd.DataFrame({"t": days.append(ends)}).assign(y=lambda f: f.t.dt.day_of_week * 1.0)

    model = expect(server.send("/fit", frame.to_parquet(), PARQUET, formula="y ~ weekday(t)"), 201)

    assert model["terms"][0] == "weekday(t)[2]"
    assert_near(theta_of(model), range(7), 1e-12)


def test_an_unseen_calendar_value_is_an_unseen_level(server):
    early = TRAIN[pd.to_datetime(TRAIN.t).dt.month < 7]
    august = pd.DataFrame({"t": ["2031-08-01", "2031-02-01"], "x": 2.0})
    for formula in ("y ~ month(t)", "y ~ x:month(t)"):
        model = fit(server, formula, early)
        everywhere = predict(server, model, early.assign(x=2.0))["predictions"]

        body = {"model": model["model"], "records": august.to_dict("records")}
        refusal(server.http.post("/predict", json=body), 422, "unseen_level", "month(t)", "'8'")
        reply = predict(server, model, august, unseen_levels="average", check_range=True)
        assert reply["predictions"][0] == pytest.approx(np.mean(everywhere))
        assert reply["extrapolated"] == [True, False]


def test_a_zone_must_exist_and_be_of_use(server):
    refusal(attempt(server, RICH, timezone="Europe/Pariss"), 422, None, "'Europe/Paris'")
    refusal(
        attempt(server, "y ~ x", timezone="Europe/Paris"), 422, "conflicting_option", "timezone"
    )


def test_a_calendar_term_with_one_value_is_pointed_out(server):
    model = fit(server, "y ~ x + hour(t)", TRAIN.assign(t=TRAIN.t.str[:10]))

    assert (model["terms"], codes(model)) == (["x"], ["single_value"])


HOURS = pd.Series(pd.date_range("2024-01-10 19:00", periods=300, freq="5h"))


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (HOURS.dt.strftime("%Y-%m-%d %H:%M:%S UTC"), {}),
        (HOURS.map(lambda t: f"{t:%Y-%m}-{t.day} {t.hour}:00"), {}),
        (HOURS.astype(str).astype("category"), {}),
        (HOURS.dt.strftime("%Y%m%d%H"), {"date_format": "%Y%m%d%H"}),
        (HOURS.dt.strftime("%Y%m%d%H").astype(int), {"date_format": "%Y%m%d%H"}),
        (HOURS.dt.strftime("%Y%m%d%H").astype(float), {"date_format": "%Y%m%d%H"}),
    ],
)
def test_dates_may_be_loosely_written_or_only_digits(server, cells, options):
    x = np.arange(300) % 7 + 2024011
    y = HOURS.dt.hour**2 + (HOURS - HOURS[0]).dt.total_seconds() / 86400 + (x - 2024011)
    frame = pd.DataFrame({"t": cells, "x": x, "y": y})

    reply = server.send(
        "/fit", frame.to_parquet(), PARQUET, formula="y ~ hour(t) + x + t", **options
    )

    model = expect(reply, 201)
    assert model["coefficients"][23] == pytest.approx(1)
    for rows in (frame, frame[1:2]):
        assert predict(server, model, rows)["predictions"] == pytest.approx(rows.y, abs=1e-6)
