"""Each kind of model, as format 2 first stored it, still gives the answers that it gave then.

`stored/format-2/kinds.db` is a store and `kinds.jsonl` its backup. Each name was fitted to the
first 90 of `rows` in `kinds.json`, and where it could, had the next 10 appended. `answers` there is
what `answers_of` gave at the time. Other tests hold those kinds to outside references.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from service.cli.main import main
from tests.operations.conftest import postgres  # noqa: F401
from tests.test_stored_formats import copy_to_postgresql

FOLDER = Path(__file__).with_name("stored") / "format-2"


def answers_of(server, name, rows):
    """By request: its figures, or the status that refused it. The append comes last."""
    post, body = server.http.post, {"model": name, "records": rows[100:]}
    replies = {
        "predictions": post("/predict", json=body),
        "upper": post("/predict", json=body | {"interval": "prediction"}),
        "lower": post("/predict", json=body | {"interval": "confidence"}),
        "rows": server.http.get(f"/models/{name}/coefficients"),
        "coefficients": post(f"/models/{name}/append", json={"records": rows[100:]}),
    }
    answers = {
        field: reply.json()[field] if reply.is_success else [reply.status_code]
        for field, reply in replies.items()
    }
    answers["rows"] = [[row["estimate"], row["std_error"]] for row in answers["rows"]]
    return answers | {"appended": post("/predict", json=body).json()["predictions"]}


@pytest.mark.parametrize("source", ["store", "postgresql", "export"])
def test_each_kind_answers_and_appends_as_it_did(source, request, launch, tmp_path):
    url, kept = f"sqlite:///{tmp_path}/store.db", json.loads((FOLDER / "kinds.json").read_text())
    if source == "export":
        assert main(["import", str(FOLDER / "kinds.jsonl"), "--database-url", url]) == 0
    else:
        shutil.copy(FOLDER / "kinds.db", tmp_path / "store.db")
    if source == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        copy_to_postgresql(tmp_path / "store.db", url)
    server = launch(database_url=url)

    assert len(kept["answers"]) == len(server.http.get("/models").json()["models"]) > 10
    for name, expected in kept["answers"].items():
        for field, values in answers_of(server, name, kept["rows"]).items():
            got, wanted = np.array(values, float), np.array(expected[field], float)
            np.testing.assert_allclose(got, wanted, 1e-8, 1e-10, err_msg=f"{name}: {field}")
