"""An option that could have no effect is refused, with the other one that makes it so."""

import pytest

from tests.servers import refusal
from tests.tables import fit

TABLE = {"x": [0.1, 0.2, 0.4, 0.5, 0.7], "y": [1, 0, 1, 1, 0]}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"solver": "closed_form", "learning_rate": 0.1}, "solver=closed_form learning_rate"),
        ({"robust_errors": True, "ridge": 1}, "robust_errors ridge"),
        ({"robust_errors": True, "tune_ridge": True}, "robust_errors tune_ridge"),
        ({"robust_errors": True, "ridge": 1, "loss": "logistic"}, "robust_errors ridge"),
        ({"split": "last"}, "split=last cv test_size"),
    ],
    ids=str,
)
def test_an_option_with_nothing_to_act_on(server, options, named):
    refusal(fit(server, TABLE, **options), 422, "conflicting_option", *named.split())
