"""Hooks into Triton's compiler and launcher, which are no stable interface.

Triton itself is changed only under `enable`, or by a `@persistent` beneath `@triton.jit`.
"""
