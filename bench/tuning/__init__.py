"""Chooses the default engine's constants. `python -m bench.tuning --help` lists the steps."""
