"""The MLIR front end: makes host code of a kernel, in which each hardware op calls its model."""
