"""Fits in the background."""
