"""Plain NumPy: the bare Gram product, and descent as a textbook writes it."""

import numpy as np


def gram(X, y):
    """XᵀX and no fit. Its row sums stand in for the answer."""
    return (X.T @ X).sum(axis=1)


def descent_loop(X, y, learning_rate, max_iterations):
    X = np.column_stack([np.ones(len(y)), X])
    w = np.zeros(X.shape[1])
    for _ in range(max_iterations):
        w -= learning_rate / len(y) * (X.T @ (X @ w - y))
    return w
