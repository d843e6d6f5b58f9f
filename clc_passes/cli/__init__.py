"""The command-line tools: `clc-opt` and `clc-run`."""
