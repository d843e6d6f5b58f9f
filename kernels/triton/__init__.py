"""Example kernels in Triton. Each module has the kernel and a function that launches it."""
