"""The sufficient statistics of least squares, and the system that they pose."""
