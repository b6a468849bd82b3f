"""Seeded rows with a yes/no, a count and a contaminated target. Run it to write them for R."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

FEATURES = ["x", "z", "arm"]


def visits(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    user, arm = rng.integers(0, 40, rows), rng.integers(0, 3, rows)
    x, z, days = rng.normal(size=rows), rng.uniform(0, 10, rows), rng.integers(1, 8, rows)
    eta = 0.7 * x - 0.1 * z + 0.4 * arm + 0.5 * rng.normal(size=40)[user]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "arm": np.array(["a", "b", "c"])[arm],
            "user": [f"u{each}" for each in user],
            "week": rng.integers(0, 25, rows),
            "days": days,
            "w": rng.integers(1, 4, rows),
            "bought": (rng.random(rows) < 1 / (1 + np.exp(-eta))).astype(int),
            "clicks": rng.poisson(days * np.exp(eta)),
            "spend": 20 + eta + rng.normal(size=rows) + 12 * (rng.random(rows) < 0.08),
        }
    )


def design(frame):
    return np.c_[np.ones(len(frame)), frame.x, frame.z, frame.arm == "b", frame.arm == "c"]


if __name__ == "__main__":
    visits().to_csv(Path(sys.argv[1]) / "visits.csv", index=False)
