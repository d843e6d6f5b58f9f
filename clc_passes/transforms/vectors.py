"""Breaks the vector ops that no GPU conversion takes into those that one does."""

from ..ir.bindings import UPSTREAM, Operation
from ..ir.traversal import descendants

_VECTOR_PATTERNS = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %root {
      transform.apply_patterns.vector.lower_masked_transfers
      transform.apply_patterns.vector.lower_multi_reduction
      transform.apply_patterns.vector.transfer_permutation_patterns
      transform.apply_patterns.vector.transfer_to_scf max_transfer_rank = 1 full_unroll = true
      transform.apply_patterns.vector.materialize_masks
      transform.apply_patterns.vector.lower_transfer max_transfer_rank = 1
    } : !transform.any_op
    transform.yield
  }
}
"""


def lower_vector_transfers(device: Operation) -> None:
    """Apply upstream's patterns directly, as their pass does not know the GPU's address spaces."""
    wanted = ("vector.transfer_", "vector.multi_reduction")
    if any(op.name.startswith(wanted) for op in descendants(device)):
        script = UPSTREAM.ir.Module.parse(_VECTOR_PATTERNS, device.context)
        interpreter = UPSTREAM.submodule("dialects.transform.interpreter")
        interpreter.apply_named_sequence(device, script.body.operations[0], script)
