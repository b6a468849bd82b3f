"""A fitted model: its stored form, and what can be computed from it."""
