"""Sorting rows by time, in memory and through the spool, against pandas."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from fitline.options import FitOptions
from service.design.rows import ordering
from service.design.rows.chunks import concatenate
from service.design.rows.reading import training_rows
from service.runtime.budgets import Resources
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from service.tables.request import RowRequest


@pytest.mark.parametrize("spooled", [False, True])
@pytest.mark.parametrize("run_cells", [600, 1 << 22])
def test_the_rows_of_several_files_come_in_stable_time_order(
    tmp_path, monkeypatch, run_cells, spooled
):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.arange(3000.0) / 7, "t": rng.geometric(0.2, 3000)})
    table = table.assign(shop=rng.choice(list("abcdefg"), 3000), y=rng.normal(size=3000), w=table.t)
    for part in range(3):
        table[1000 * part :][:1000].to_parquet(tmp_path / f"{part}.parquet", index=False)
    monkeypatch.setattr(ordering, "_RUN_CELLS", run_cells)
    if spooled:
        monkeypatch.setattr(Workspace, "try_hold", lambda *_: False)
    resources = Resources(Settings(data_roots=str(tmp_path), spool_dir=tmp_path))
    options = FitOptions(source="*.parquet", target="y", time_column="t", weight_column="w")

    with (
        closing(Workspace(resources)) as workspace,
        training_rows(RowRequest(options, None), workspace) as dataset,
    ):
        rows = concatenate(list(ordering.in_time_order(dataset).chunks()))
        assert bool(resources.disk.used) == spooled

    expected = table.sort_values("t", kind="stable")
    assert rows.values[:, 0].tolist() == expected.x.tolist()
    assert [rows.levels[1][int(code)] for code in rows.values[:, 1]] == expected.shop.tolist()
    assert (rows.y.tolist(), rows.weights.tolist()) == (expected.y.tolist(), expected.w.tolist())
    assert resources.memory.used == resources.disk.used == 0
