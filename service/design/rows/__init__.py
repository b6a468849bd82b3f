"""Rows as numbers, in chunks that can be read again."""
