"""What the serving peers share: their address and their model."""

import os

import numpy as np
from sklearn.linear_model import LinearRegression

HOST, PORT = "127.0.0.1", int(os.environ["PORT"])


def trained_model():
    """Fitted to the rows in the working folder, whose last column is the target."""
    rows = np.load("rows.npy")
    return LinearRegression().fit(rows[:, :-1], rows[:, -1])
