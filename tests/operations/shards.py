"""A table in several files, with gaps, weights and levels that only some files have."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from tests.operations.helpers import assert_fits

OPTIONS = {"target": "y", "weight_column": "w"}


def write_shards(folder, count=4, rows=500, suffix=".parquet"):
    """Returns the whole table."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, frames = np.random.default_rng(0), []
    for index in range(count):
        kind = rng.choice([f"k{(index + 1) % 4}", "k4"], rows)
        a, b = rng.normal(index, 1, rows), rng.normal(size=rows)
        y = 1 + 2 * a - b + (kind == "k4") + rng.normal(size=rows)
        b[rng.random(rows) < 0.05] = np.nan
        frame = pd.DataFrame({"a": a, "b": b, "kind": kind, "w": rng.uniform(1, 3, rows), "y": y})
        write = frame.to_parquet if suffix == ".parquet" else frame.to_csv
        write(folder / f"part-{index:03}{suffix}", index=False)
        frames.append(frame)
    (folder / "_SUCCESS").touch()
    return pd.concat(frames, ignore_index=True)


def assert_fits_table(model, table):
    complete = table.dropna()
    levels = pd.get_dummies(complete["kind"], drop_first=True)
    assert model["terms"] == ["a", "b", *(f"kind[{level}]" for level in levels)]
    assert model["rows_dropped"] == len(table) - len(complete)
    rows = np.column_stack([complete[["a", "b"]], levels, complete["y"]])
    assert_fits(model, rows, complete["w"].to_numpy())


def write_partitions(folder, form="parquet"):
    """Arrow's own layout, by year and store. Ignoring the store turns the slope of x negative."""
    rng = np.random.default_rng(0)
    stores = np.array(["a", "b/c d", "e=f+é%", None])
    store, year = rng.integers(0, 4, 400), rng.integers(2024, 2027, 400)
    x = 10 * store + rng.normal(size=400)
    y = 2 * x - 60 * store + 3 * year + rng.normal(size=400)
    table = pd.DataFrame({"x": x, "y": y, "year": year, "store": stores[store]})
    keys = {"partitioning": ["year", "store"], "partitioning_flavor": "hive"}
    ds.write_dataset(pa.table(table), folder, format=form, **keys)
    return table


def assert_fits_partitions(model, table):
    complete = table.dropna()
    levels = pd.get_dummies(complete["store"], drop_first=True)
    assert model["terms"] == ["x", "year", *(f"store[{level}]" for level in levels)]
    assert model["rows_dropped"] == len(table) - len(complete) > 0
    assert_fits(model, np.column_stack([complete[["x", "year"]], levels, complete["y"]]))
