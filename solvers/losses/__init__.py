"""Losses other than the squared error: logistic, Poisson and Huber's."""
