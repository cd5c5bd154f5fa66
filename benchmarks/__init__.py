"""Each module prints ratios from one run: `python -m benchmarks.NAME`."""
