"""Warp-specialised Gluon kernels, in which each partition loops over `tiles()`."""
