"""`clc-profile`: which kernels of a running program would gain from `enable`."""
