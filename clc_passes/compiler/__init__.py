"""From MLIR text to a kernel that can be launched or simulated."""
