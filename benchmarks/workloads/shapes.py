"""Matmuls, as m, n and k, whose tiles do not fill whole waves of a Hopper GPU."""

UNEVEN_SHAPES = (
    (1792, 2560, 8192),
    (2304, 2048, 8192),
    (256, 4096, 16384),
    (512, 512, 65536),
    (1024, 4608, 14336),
    (3072, 3072, 3072),
)
LATER_SHAPES = (
    (1536, 3072, 12288),
    (2560, 2560, 5120),
    (128, 7168, 18432),
    (768, 1024, 32768),
    (1280, 5120, 13824),
    (3584, 2816, 4096),
)
"""Added after the plans were tuned."""
