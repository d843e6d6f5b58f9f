"""The command-line tools: `clc-opt`, `clc-run` and `clc-profile`."""
