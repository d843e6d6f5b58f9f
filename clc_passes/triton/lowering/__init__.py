"""From a Triton kernel's IR to that of its persistent form. Nothing here imports Triton."""
