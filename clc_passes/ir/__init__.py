"""Reading and building IR, in any MLIR package."""
