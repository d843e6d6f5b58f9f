"""Sizes that hold on every chip."""

from typing import TypeAlias

Dim3: TypeAlias = tuple[int, int, int]

MAX_TILES = 2**31 - 1
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_WARPS = 32
MAX_CLUSTER_BLOCKS = 16
RESPONSE_BYTES = 16
"""The size of the hardware's response to a CLC request."""
NAMED_BARRIERS = 16
ROLE_BARRIER = NAMED_BARRIERS - 1
"""The barrier that a join in a warp role uses, unless a lower one is proved free."""
