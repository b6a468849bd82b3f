"""The peers' store. Like Fitline, they reply to a fit only once it is on disk."""

import os
import pickle

models = {}


if url := os.environ.get("PEER_DATABASE_URL"):
    import psycopg

    database = psycopg.connect(url, autocommit=True)
    database.execute("CREATE TABLE peer_models (name text, model bytea)")


def keep(name, model):
    if url:
        database.execute("INSERT INTO peer_models VALUES (%s, %b)", [name, pickle.dumps(model)])
    else:
        with open("model.pickle", "wb") as file:
            pickle.dump(model, file)
            file.flush()
            os.fsync(file.fileno())
    models[name] = model


def describe(estimator, rows):
    coefficients = estimator.coef_.tolist()
    return {"intercept": float(estimator.intercept_), "coefficients": coefficients, "rows": rows}
