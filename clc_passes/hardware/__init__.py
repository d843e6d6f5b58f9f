"""What the chips can do. Nothing here needs MLIR."""
