"""From columns to the terms that the solvers multiply."""
