"""Unedited kernels that a plan should speed up, each beside what an author would write by hand."""
