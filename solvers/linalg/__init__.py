"""Arrays, triangular factors and threads."""
