"""Benchmarks against rivals. Run `python -m bench --help`."""
