"""From a Triton kernel's IR to that of its persistent form. Nothing here imports Triton."""

from ...analysis.effects import MEANINGS
from .op_rows import GLUON_ROWS, TRITON_ROWS

MEANINGS.add(TRITON_ROWS)
MEANINGS.add(GLUON_ROWS)
