"""Rounding decides no test, and real noise is not taken for rounding."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm

from fitline import media
from tests.oracles import codes
from tests.servers import expect, refusal
from tests.tables import fit, parquet

RNG = np.random.default_rng(0)
Z, NOISE = RNG.normal(size=(2, 5000))
LEVEL = RNG.integers(20, size=5000)
KELVIN = (290 + 2 * NOISE[:100]).round(2)
PANEL = {"level": LEVEL, "x": NOISE, "z": Z, "y": 100.1 * (LEVEL - 9.5) + 0.3 * NOISE}


def summary_and_test(server, table, **options):
    table = {name: column.tolist() for name, column in table.items()}
    path = f"/models/{expect(fit(server, table, 'arrow', **options), 201)['model']}"
    test = server.http.post(f"{path}/test", json={"hypotheses": ["z = 0"]})
    return expect(server.http.get(f"{path}/summary"), 200), expect(test, 200)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"level": LEVEL, "z": Z, "y": 2.0 * LEVEL + 1}, {"categorical": "level"}),
        ({"level": LEVEL, "z": Z, "y": 0.1 * LEVEL + 0.3}, {"absorb": "level"}),
        ({"z": LEVEL[:1000], "y": 273.15 + 0.1 * LEVEL[:1000]}, {"degree": 2}),
        ({"kelvin": KELVIN, "z": Z[:100], "y": (KELVIN - 273.15).round(2)}, {}),
        (PANEL, {"absorb": "level"}),
        (PANEL | {"day": np.arange(5000) % 7}, {"absorb": ["level", "day"]}),
    ],
)
def test_an_exact_fit_has_no_tests(server, table, options):
    summary, test = summary_and_test(server, table, **options)

    rows = [*summary["estimates"], *summary["feature_tests"], *test["estimates"], test]
    assert {summary["f_p_value"], *(row["p_value"] for row in rows)} == {None}
    assert codes(summary) == codes(test) == ["exact_fit"]


@pytest.mark.parametrize(("rows", "noise", "leeway"), [(200, 5e-5, 1e-6), (5000, 5e-6, 0.01)])
def test_clocks_that_differ_by_microseconds_keep_their_tests(server, rows, noise, leeway):
    clock, z = 1.7e9 + np.arange(float(rows)), Z[:rows]
    y = clock + noise * (NOISE[:rows] + z / 2)

    _, test = summary_and_test(server, {"clock": clock, "z": z, "y": y}, fit_intercept=False)

    expected = sm.OLS(y - clock, np.column_stack([clock / 1e9, z])).fit().tvalues[-1]
    assert test["estimates"][0]["t"] == pytest.approx(expected, rel=leeway)


@pytest.mark.parametrize(
    ("size", "option"), [(1e15, "categorical"), (1e13, "absorb"), (1e15, "absorb")]
)
def test_one_huge_level_hides_no_slope(server, size, option):
    level, z = np.append(9, LEVEL[1:200] % 4), Z[:200]
    y = z / 2 + NOISE[:200]

    table = {"level": level, "z": z, "y": y + size * (level == 9)}
    _, test = summary_and_test(server, table, **{option: "level"})

    expected = sm.OLS(y[1:], np.column_stack([np.eye(4)[level[1:]], z[1:]])).fit()
    [found] = test["estimates"]
    assert (found["estimate"], found["t"]) == pytest.approx(
        (expected.params[-1], expected.tvalues[-1]), rel=1e-3
    )


def test_a_target_in_its_last_digits_keeps_its_slope(server):
    level, z = LEVEL[:240] % 6, Z[:240]
    y = z / 2 + NOISE[:240] + (offset := 1e15 * (level == 0))

    _, test = summary_and_test(server, {"level": level, "z": z, "y": y}, absorb="level")

    expected = sm.OLS(y - offset, np.column_stack([np.eye(6)[level], z])).fit().params[-1]
    assert test["estimates"][0]["estimate"] == pytest.approx(expected, rel=0.01)


def appended_summary(server, name, columns):
    table = pa.table(columns)
    first, second = parquet(table[: len(table) // 2]), parquet(table[len(table) // 2 :])
    expect(server.send("/fit", first, media.PARQUET, name=name, target="y", absorb="level"), 201)
    expect(server.send(f"/models/{name}/append", second, media.PARQUET), 201)
    return expect(server.http.get(f"/models/{name}/summary"), 200)


@pytest.mark.parametrize("seed", range(3))
def test_an_append_leaves_an_exact_panel_exact(server, name, seed):
    rng = np.random.default_rng(seed)
    level, prices = rng.integers(5, size=40_000), rng.uniform(1, 50, 5).round(2)

    table = {"level": level, "z": np.arange(40_000), "y": prices[level]}
    summary = appended_summary(server, name, table)

    assert (summary["estimates"][0]["estimate"], codes(summary)) == (0, ["exact_fit"])


def test_an_append_beside_a_huge_level_keeps_the_slope(server, name):
    rng = np.random.default_rng(0)
    level, z = rng.integers(5, size=100_000), np.arange(100_000) / 100_000
    y = z / 2 + rng.normal(size=100_000) + (offset := 1.2345e13 * (level == 1))

    [found] = appended_summary(server, name, {"level": level, "z": z, "y": y})["estimates"]

    expected = sm.OLS(y - offset, np.column_stack([np.eye(5)[level], z])).fit().params[-1]
    assert found["estimate"] == pytest.approx(expected, rel=0.01)


def test_a_placeholder_that_would_drown_the_other_rows_is_refused(server, name):
    rows = pa.table({"level": LEVEL, "z": Z, "y": Z / 2 + NOISE})
    extra = pa.table({"level": [99], "z": [0.0], "y": [9e18]})
    both, options = parquet(pa.concat_tables([rows, extra])), {"target": "y", "absorb": "level"}
    expect(server.send("/fit", parquet(rows), media.PARQUET, name=name, **options), 201)

    for reply in (
        server.send("/fit", both, media.PARQUET, **options),
        server.send(f"/models/{name}/append", parquet(extra), media.PARQUET),
    ):
        refusal(reply, 422, "invalid_data", "missing_values")
    mended = server.send("/fit", both, media.PARQUET, missing_values="9e18", **options)
    assert expect(mended, 201)["coefficients"] == pytest.approx([0.5], abs=0.05)
