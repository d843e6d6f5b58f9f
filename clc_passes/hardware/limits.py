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
"""Of the hardware's answer to a request for a tile."""
ROLE_BARRIER = 15
"""The last of a block's named barriers, which a join in a warp role takes."""
