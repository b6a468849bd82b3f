"""The solvers, one to a file."""
