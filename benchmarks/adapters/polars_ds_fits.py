"""polars-ds. Each function gives a row of θ for each key, in the keys' order."""

import numpy as np
import polars as pl
import polars_ds as pds


def fit_groups(frame):
    """The frame has the columns `key` and `y`, and the rest are features."""
    features = [name for name in frame.collect_schema() if name not in ("key", "y")]
    line = pds.lin_reg(*features, target="y", add_bias=True, null_policy="ignore")
    lines = frame.lazy().group_by("key").agg(line).sort("key").collect(engine="in-memory")["coeffs"]
    return np.roll(lines.list.to_array(len(features) + 1).to_numpy(), 1, axis=1)


def _frame(X, y, keys):
    columns = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
    return (pl.DataFrame({"key": keys, "y": y, **columns}),)


fit_groups.prepare = _frame
fit_groups.read = lambda body: (pl.scan_parquet(body),)
