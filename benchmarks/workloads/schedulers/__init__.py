"""Each workload in MLIR, and in CUDA under hand-written schedulers."""
