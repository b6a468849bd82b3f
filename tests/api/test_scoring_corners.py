"""Evaluations where the plain way loses digits, or meets faults out of order."""

from decimal import Decimal, localcontext

import pytest

from tests.servers import expect, refusal


@pytest.fixture
def identity(server, name):
    model = {"name": name, "features": ["x"], "coefficients": [1]}
    return expect(server.http.post("/import", json=model), 201)["model"]


@pytest.mark.parametrize("offset", [0, 1e6, 1.8e9])
def test_deviances_of_errors_that_are_small_beside_the_target(server, identity, offset):
    pairs = [(offset + y, offset + x) for y, x in [(1, 2), (5, 3), (7, 7.5), (1e-30, 9)]]
    with localcontext(prec=60):
        exact = [(Decimal(y), Decimal(x)) for y, x in pairs]
        poisson = 2 * sum(y * (y / x).ln() - y + x for y, x in exact) / len(exact)
        gamma = 2 * sum(y / x - (y / x).ln() - 1 for y, x in exact) / len(exact)
    body = {"model": identity, "X": [[x] for _, x in pairs], "y": [y for y, _ in pairs]}

    metrics = expect(server.http.post("/evaluate", json=body), 200)["metrics"]

    assert metrics["mean_poisson_deviance"] == pytest.approx(float(poisson), rel=1e-6, abs=0)
    assert metrics["mean_gamma_deviance"] == pytest.approx(float(gamma), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("first", "code", "place"),
    [("two", "not_a_number", "Row 1,"), ("2", "ragged_rows", "Row 300002")],
)
def test_the_first_fault_in_a_long_table_is_the_one_reported(server, identity, first, code, place):
    rows = f"x,y\n{first},1\n" + "1.25,2.75\n" * 300_000 + "1,2,3,4\n"

    reply = server.send("/evaluate", rows, model=identity)

    assert place in refusal(reply, reply.status_code, code)["detail"]
