"""From a Triton kernel's IR to that of its persistent form. Nothing here imports Triton."""

from . import frontend as frontend  # It adds Triton's rows to the table of ops.
