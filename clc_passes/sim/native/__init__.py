"""Writes and compiles code for this CPU. Both front ends use it."""
