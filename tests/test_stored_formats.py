"""What a release stored opens whole in this version. The files in `stored/` are never rewritten.

Each holds the same models of ROWS:
  homes@1  the first 30 rows, with powers, an interaction, weights and HC3; alias `live`
  homes@2  the rest appended
  homes@3  deleted
  sensor@1 y on x and day, with half_life=10, history and no sample
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from service.cli.main import main
from tests.oracles import assert_near
from tests.servers import expect

FORMATS = sorted(path for path in Path(__file__).with_name("stored").iterdir() if path.is_dir())
ROWS = [
    {
        "x": 100 + i * 7 % 31,
        "town": ["Ayr", "Málaga", "Oban"][i % (2 if i < 30 else 3)],
        "day": f"{1 + i % 28:02}/{1 + i // 28:02}/2024",
        "w": 1 + i % 3,
        "y": i * i % 17 + i / 4,
    }
    for i in range(40)
]
FRAME = pd.DataFrame(ROWS).assign(
    day=lambda f: (pd.to_datetime(f.day, dayfirst=True) - pd.Timestamp(0)).dt.days
)
HOMES = "y ~ x * town + I(x**2)"


@pytest.fixture(
    params=[(folder, kind) for folder in FORMATS for kind in ("store", "export")],
    ids=lambda p: f"{p[0].name}-{p[1]}",
)
def opened(request, launch, tmp_path, monkeypatch):
    folder, kind = request.param
    if kind == "store":
        shutil.copy(folder / "store.db", tmp_path)
    else:
        monkeypatch.setenv("FITLINE_DATABASE_URL", f"sqlite:///{tmp_path}/store.db")
        assert main(["import", str(folder / "export.jsonl")]) == 0
    lines = map(json.loads, (folder / "export.jsonl").read_text().splitlines())
    return launch(), [line for line in lines if "description" in line]


def test_every_version_alias_and_statistic_is_there(opened):
    server, exports = opened

    assert [each["description"]["model"] for each in exports] == ["homes@1", "homes@2", "sensor@1"]
    for export in exports:
        reference = export["description"]["model"]
        assert (
            server.http.get(f"/models/{reference}").json().items() >= export["description"].items()
        )
        assert "<svg" in server.http.get(f"/models/{reference}/report").text
    for reference, count in [("homes@live", 30), ("homes", 40)]:
        peer = smf.wls(HOMES, FRAME[:count], weights=FRAME.w[:count]).fit(method="qr")
        reply = server.predict(model=reference, records=ROWS[:count], interval="confidence")
        assert_near(reply["predictions"], peer.fittedvalues, 1e-10)
        assert_near(reply["upper"], peer.get_prediction().conf_int()[:, 1], 1e-9)
    robust = smf.wls(HOMES, FRAME[:30], weights=FRAME.w[:30]).fit(method="qr").HC3_se["x"]
    estimates = server.http.get("/models/homes@1/summary").json()["estimates"]
    assert estimates[1]["std_error"] == pytest.approx(robust, rel=1e-6)
    assert expect(server.http.post("/import", json=exports[0]), 201)["model"] == "homes@4"


def test_appends_carry_on_from_where_they_were(opened):
    server, _ = opened
    frame = pd.concat([FRAME, FRAME[:5]], ignore_index=True)
    peer = smf.wls("y ~ x + day", frame, weights=0.5 ** (np.arange(45)[::-1] / 10)).fit(method="qr")

    model = expect(server.http.post("/models/sensor/append", json={"records": ROWS[:5]}), 201)

    assert_near(model["coefficients"], peer.params[1:], 1e-9)
