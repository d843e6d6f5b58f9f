"""The Triton example kernels beside their plain and statically strided peers."""
