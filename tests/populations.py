"""Problems for `shrink`, each (X, y, keys, weights). As a program, writes them for lme4."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

RANDOM_PROBLEMS = 100


def random_problem(seed):
    """Few, uneven groups, whose covariance is usually singular."""
    rng = np.random.default_rng(seed)
    groups, terms = rng.integers(4, 40), rng.integers(1, 5)
    keys = np.repeat(np.arange(groups), rng.geometric(1 / rng.uniform(3, 25), groups))
    X = rng.normal(size=(len(keys), terms)) @ (np.eye(terms) + rng.normal(size=(terms, terms)) / 2)
    X += rng.normal(size=(groups, terms))[keys] * rng.choice([0, 2]) + rng.choice([0, 5])
    rank = rng.integers(terms + 2)
    root = rng.normal(size=(rank, terms + 1)) * 10 ** rng.uniform(-1.5, 1, (rank, 1))
    lines = (1 + rng.normal(size=(groups, rank)) @ root)[keys]
    weights = rng.lognormal(size=len(keys)) if seed % 3 == 0 else np.ones(len(keys))
    noise = rng.normal(size=len(keys)) / np.sqrt(weights)
    return X, lines[:, 0] + np.vecdot(X, lines[:, 1:]) + noise, keys, weights


def public_problem(name, folder):
    if name == "grunfeld":
        from statsmodels.datasets import grunfeld

        table = grunfeld.load_pandas().data
        X, y, keys = table[["value", "capital"]] / 1000, table.invest, table.firm
    elif name == "houses":
        table = pd.read_csv(folder / "real/kc_house_data.csv")
        X = np.column_stack([np.log(table.sqft_living / 2000), table.grade - 7, table.view])
        y, keys = np.log(table.price), table.zipcode
    else:
        table = pd.read_csv(folder / "real/Auto.csv", na_values="?").dropna()
        X, y, keys = table[["weight", "horsepower"]] / [1000, 100], table.mpg, table.year
    keys = np.unique(keys, return_inverse=True)[1]
    return np.asarray(X, float), np.asarray(y, float), keys, np.ones(len(y))


if __name__ == "__main__":
    data = Path(os.environ["FITLINE_REFERENCE_DATA"])
    problems = {name: public_problem(name, data) for name in ["grunfeld", "houses", "cars"]}
    problems |= {f"random{seed}": random_problem(seed) for seed in range(RANDOM_PROBLEMS)}
    for name, (X, y, keys, weights) in problems.items():
        table = pd.DataFrame(X).add_prefix("x").assign(y=y, key=keys, w=weights)
        table.to_csv(Path(sys.argv[1], f"{name}.csv"), index=False)
