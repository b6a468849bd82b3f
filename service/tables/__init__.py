"""Bytes to typed columns: one module for each format, one `Table` interface for all."""
