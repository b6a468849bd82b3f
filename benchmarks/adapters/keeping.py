"""The peers' store. Like Fitline, they reply to a fit only once it is on disk."""

import os
import pickle

models = {}


def keep(name, model):
    with open("model.pickle", "wb") as file:
        pickle.dump(model, file)
        file.flush()
        os.fsync(file.fileno())
    models[name] = model


def describe(estimator, rows):
    coefficients = estimator.coef_.tolist()
    return {"intercept": float(estimator.intercept_), "coefficients": coefficients, "rows": rows}
