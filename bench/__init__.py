"""Benchmarks. `python -m bench --help` lists the speed benchmarks."""
