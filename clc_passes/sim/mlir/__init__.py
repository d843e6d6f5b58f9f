"""The MLIR front end: compiles a kernel for the CPU, with a call of a model for each GPU op."""
