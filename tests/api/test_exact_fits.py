"""Rounding decides no test, and real noise is not taken for rounding."""

import numpy as np
import pytest
import statsmodels.api as sm

from tests.oracles import codes
from tests.servers import expect
from tests.tables import fit

RNG = np.random.default_rng(0)
Z, NOISE = RNG.normal(size=(2, 5000))
LEVEL = RNG.integers(20, size=5000)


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
    ],
)
def test_an_exact_fit_has_no_tests(server, table, options):
    summary, test = summary_and_test(server, table, **options)

    rows = [*summary["estimates"], *summary["feature_tests"], *test["estimates"], test]
    assert {summary["f_p_value"], *(row["p_value"] for row in rows)} == {None}
    assert codes(summary) == codes(test) == ["exact_fit"]


def test_clocks_that_differ_by_microseconds_keep_their_tests(server):
    clock, z = 1.7e9 + np.arange(200.0), Z[:200]
    y = clock + 5e-5 * (NOISE[:200] + z / 2)

    _, test = summary_and_test(server, {"clock": clock, "z": z, "y": y}, fit_intercept=False)

    expected = sm.OLS(y - clock, np.column_stack([clock / 1e9, z])).fit().tvalues[-1]
    assert test["estimates"][0]["t"] == pytest.approx(expected, rel=1e-6)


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
