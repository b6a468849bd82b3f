"""Fit, append, import and compare."""
