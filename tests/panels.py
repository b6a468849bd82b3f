"""Panels drawn from a seed. Run as a module, it writes them to a folder for answers/fixest.R."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def panel(rows=900, units=70, seed=0):
    """Unbalanced, with units that appear once, and with noise that is shared and unequal."""
    rng = np.random.default_rng(seed)
    unit = np.append(np.arange(units), rng.zipf(1.3, rows - units) % (units - 5))
    year, firm = rng.integers(12, size=rows), rng.integers(9, size=rows)
    talent, trend = rng.normal(size=units)[unit], rng.normal(size=12)[year]
    x, z = rng.normal(size=rows) + talent, rng.normal(size=rows) + trend
    arm = rng.integers(3, size=rows)
    noise = rng.normal(size=rows) * (1 + abs(x)) + rng.normal(size=units)[unit] * z
    columns = {
        **{"x": x, "z": z, "arm": np.array(["a", "b", "c"])[arm], "w": rng.uniform(0.2, 5, rows)},
        **{"unit": [f"u{each}" for each in unit], "year": 2000 + year, "firm": firm},
        # Units never leave their state, and those of a state work only in its own plants.
        **{"state": unit % 7, "plant": 10 * (unit % 7) + firm % 3},
        "born": 1950 + unit % 31,
        "age": 50 + year - unit % 31,
        "y": 2 * x - z + 0.5 * (arm == 1) + 3 * talent + trend + 0.2 * firm + noise,
    }
    return pd.DataFrame(columns)


if __name__ == "__main__":
    panel().to_csv(Path(sys.argv[1]) / "panel.csv", index=False)
