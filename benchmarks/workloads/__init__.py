"""What the benchmarks run, and the peers that they compare it with."""
