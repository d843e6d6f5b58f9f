"""Which of a kernel's tensors a launch must find apart, for its plan to be safe."""

from ...analysis.persistent_kernel import PersistentKernel
from ...conversion.planning.aliasing import read_and_written
from ...conversion.planning.costs import Costs
from ...conversion.planning.language import Language
from ...dialect.kernel import parameters


def watched_pairs(kernel: PersistentKernel, language: Language) -> tuple[tuple[int, int], ...]:
    """One that costs are loaded from, and one of the same type that is written."""
    read, written = read_and_written(Costs(kernel, language))
    types = ("!tt.ptr", "!tt.tensordesc", "!ttng.tensordesc")
    tensors = list(enumerate(it for it in parameters(kernel.op) if str(it.type).startswith(types)))
    return tuple(
        (at, other_at)
        for at, source in tensors
        for other_at, target in tensors
        if source in read and target in written and source.type == target.type
    )
