"""Example kernels in CuTe DSL. Each module's `launch` takes pointers, sizes and a stream."""
