"""Words the fix for a broken rule in Triton's terms instead of PTX's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ..engine.rules import RuleError, RuleWarning
from ..engine.shared_races import SHARED

_FIXES = {
    ("global-race", "in a block"): (
        "put tl.debug_barrier() between the two, since other threads of the program may make them"
    ),
    ("global-race", "one store"): (
        "give each element an address of its own, or use atomics; if the two are in different "
        "iterations of a loop, put tl.debug_barrier() between them"
    ),
    ("global-race", ""): (
        "let each program touch only its own elements, or use atomics such as tl.atomic_add"
    ),
    ("out-of-bounds", ""): "give the access a mask, or check the strides, the sizes and the grid",
    ("out-of-bounds", "stray"): "give the access a mask, or check the index that it uses",
    ("out-of-bounds", "wrap"): "convert the index with .to(tl.int64) before it is multiplied",
    ("misaligned", ""): "check each tl.multiple_of and tl.max_contiguous, and descriptors' offsets",
    ("unwritten-read", ""): "write that memory first, mask the load, or use torch.zeros",
    ("deadlock", ""): "check that what the program waits for is done by one that can run",
    ("endless-loop", ""): "check the loop's exit, and that what it waits for can be done",
    ("benign-race", ""): "let only one program, or one lane, store it",
    ("undefined-quotient", ""): "make sure that the value is masked off",
}
_COMPILER_RULES = re.compile(
    r"shared-race|proxy-fence|async-wait|mbarrier-.*|tensor-memory|wgmma-fence|register-count|"
    r"divergent-barrier|barrier-phase|warp-mask|own-block|absent-block|exit-in-flight|one-issuer|"
    r"opaque-response|request-after-failure|lost-tile|dirty-counter|exit-before-barrier|half-fence|"
    r"failed-response|unfenced-.*|unsynced-lanes|unawaited-.*|foreign-lanes|undefined-lane"
)
_COMPILER_FIX = (
    "the compiler wrote this synchronisation, so only the compiler can mend it: try another "
    "num_stages, num_warps or release of Triton, and report it"
)
_OWN_SYNCHRONISATION = re.compile(r"elementwise_inline_asm \"[^\"]*(bar|shared|fence|async|shfl)")


class Advice:
    """Rewords the findings in one kernel.

    Faults of synchronisation are the compiler's, unless the kernel is Gluon or synchronises in
    inline assembly.
    """

    def __init__(self, kernel: Any) -> None:
        text = kernel.asm.get("ttir")
        self._is_triton = text is not None
        self._blames_compiler = self._is_triton and not _OWN_SYNCHRONISATION.search(text)

    def _fix(self, finding: RuleError | RuleWarning) -> str | None:
        is_at_barrier = finding.rule == "deadlock" and re.search(r"'m?bar", str(finding))
        if self._blames_compiler and (is_at_barrier or _COMPILER_RULES.fullmatch(finding.rule)):
            return _COMPILER_FIX
        return _FIXES.get((finding.rule, finding.case)) if self._is_triton else None

    def warnings(self, found: Iterable[RuleWarning]) -> tuple[RuleWarning, ...]:
        """Reword warnings. Drop those on repeated stores to shared memory, which Triton intends."""
        kept = (it for it in found if not (self._blames_compiler and it.case == SHARED))
        return tuple(it.with_fix(fix) if (fix := self._fix(it)) else it for it in kept)

    def reword(self, error: RuleError) -> None:
        error.fix, error.warnings = self._fix(error) or error.fix, self.warnings(error.warnings)
