"""Each module here is a benchmark: run it with `python -m benchmarks.<name>`."""
