"""Gives up `flatten=True` where the fused loop would spill registers."""

import warnings
from typing import Any

from ...hardware.occupancy import register_limit
from ..lowering.ttir import FLATTEN
from .options_key import options_in
from .refusals import target_of
from .registers import is_small_spill, usage_of


def is_flattened_with_spills(kernel: Any) -> bool:
    is_flattened = FLATTEN in kernel.asm.get("ttir", "") and "cubin" in kernel.asm
    asked = options_in(kernel.metadata._asdict()).even_tiles
    return asked and is_flattened and usage_of(kernel.asm["cubin"]).stack_bytes > 0


def decline_flatten(flattened: Any, unflattened: Any) -> bool:
    """Warn and return True if fusing adds spills. A fused loop holds the next tile's pointers."""
    (registers, spilled), plain = (usage_of(it.asm["cubin"]) for it in (flattened, unflattened))
    added, metadata = spilled - plain.stack_bytes, flattened.metadata
    # Below the limit, a small spill is the assembler's own choice, to fit more blocks on an SM.
    is_full = registers >= register_limit(target_of(metadata), metadata.num_warps, blocks=1)
    is_declined = added > 0 and (is_full or not is_small_spill(added, registers))
    if is_declined:
        code = flattened.src.fn.fn.__code__
        message = (
            f"flatten=True is ignored, since the fused loop would spill {spilled} bytes of each "
            "thread's registers; use smaller tiles, more warps or tensor descriptors, "
            "or leave flatten out"
        )
        warnings.warn_explicit(message, RuntimeWarning, code.co_filename, code.co_firstlineno)
    return is_declined
