"""How the benchmarks measure and report: GPU timing, machine code and charts."""
