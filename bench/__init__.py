"""The benchmarks that `scripts/bench` runs. They need Linux, and of Python only its standard library."""
