"""Checks the kernels of CuTe DSL: runs their host code, and catches their launches."""
