"""Checks the kernels of Triton and Gluon: catches their launches, and passes their arguments."""
