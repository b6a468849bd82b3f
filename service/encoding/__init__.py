"""Columns to float64 terms, the same way for every format and route."""
