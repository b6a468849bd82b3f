"""The first and last days that a date can have, which tables use for "always" and "never"."""

import pytest


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize(
    ("time", "hour"),
    [("9999-12-31T23:00:00", 23), ("9999-12-31T01:00:00Z", 12), ("0001-01-01T05:00:00", 5)],
)
def test_they_keep_their_zone_s_hour(server, name, rows, time, hour):
    # Sydney's clocks are 11 hours ahead in December, but were 10 ahead in January 1970.
    day = [{"t": f"2024-01-01T{h:02}:00:00", "y": h} for h in range(24)]
    server.fit(name=name, records=day * 2, formula="y ~ hour(t)", timezone="Australia/Sydney")

    for _ in range(2):
        reply = server.predict(model=name, records=[{"t": time}] * rows)
        assert reply["predictions"] == pytest.approx([hour] * rows)
