"""Benchmarks, each run as `python -m e2e.bench.NAME`. They measure a manager from outside, with `e2e.measure`."""
