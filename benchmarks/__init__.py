"""Fitline measured beside its peers. `benchmarks/run --help` lists the options."""
