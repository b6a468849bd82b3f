"""Rows in blocks, which are reduced in parallel."""
