"""Keeps `@persistent` under `torch.compile`, and brings `enable` to the kernels of Inductor.

Inductor rebuilds a Triton kernel from its source text, which has no decorator. So when torch traces
a launch of one of our kernels, it gets an opaque op in place of its own, and that op calls the
kernel as eager code would. Only `hooks`, `tracing` and `inductor` know torch's internals.
"""
