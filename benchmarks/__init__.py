"""Benchmarks against a scripted model. Run `python -m benchmarks --help`."""
