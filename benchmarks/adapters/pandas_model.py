"""A regression on a pandas frame. As a script: `fit FILE` or `predict FILE OUTPUT`, on CSV."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scipy import sparse
from sklearn.linear_model import Ridge

from benchmarks.adapters.keeping import describe, keep

_MOST_DENSE_LEVELS = 1000
_EPOCH, _DAY = pd.Timestamp(0, unit="s", tz="UTC"), pd.Timedelta(days=1)


class TableModel:
    def __init__(self, frame, alpha=0.0, solver="cholesky", tol=1e-4):
        features = frame.drop(columns="y")
        for name in features.columns:
            if str(name).startswith("time"):
                features[name] = (pd.to_datetime(features[name], format="ISO8601") - _EPOCH) / _DAY
        self.numbers = list(features.select_dtypes(["number", "bool"]))
        texts = features.drop(columns=self.numbers).astype("category")
        self.levels = {name: column.cat.categories for name, column in texts.items()}
        self.estimator = Ridge(alpha=alpha, solver=solver, tol=tol, copy_X=False)
        self.estimator.fit(self._design(features.assign(**texts)), frame["y"].to_numpy())
        self.description = describe(self.estimator, len(frame))

    def _design(self, frame):
        blocks = [frame[self.numbers].to_numpy(float)]
        if not self.levels:
            return blocks[0]
        wide = sum(map(len, self.levels.values())) > _MOST_DENSE_LEVELS
        for name, levels in self.levels.items():
            seen, names = frame[name].factorize()
            codes = levels.get_indexer(names)[seen]
            identity = sparse.eye_array(len(levels), format="csr") if wide else np.eye(len(levels))
            blocks.append(identity[:, 1:][codes])
        return sparse.hstack(blocks, format="csr") if wide else np.hstack(blocks)

    def predict(self, frame):
        return self.estimator.predict(self._design(frame))


def write_csv(predictions, destination):
    # PyArrow writes numbers several times faster than `DataFrame.to_csv`.
    csv.write_csv(pa.table({"prediction": predictions}), destination)


def main(command, file, output=None):
    frame = pd.read_csv(file, engine="pyarrow")
    if command == "fit":
        keep("model", model := TableModel(frame))
        print(json.dumps(model.description))
    else:
        write_csv(pickle.loads(Path("model.pickle").read_bytes()).predict(frame), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
