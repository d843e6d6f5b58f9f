"""Turns a Triton kernel's IR into that of its persistent form, with upstream's MLIR."""

from . import frontend as frontend  # Importing it registers the meanings of Triton's ops.
