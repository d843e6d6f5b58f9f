"""Runs GPU threads on the CPU and finds their races. It knows neither MLIR nor any instruction."""
