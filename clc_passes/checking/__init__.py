"""Checks a kernel from any front end on the CPU."""
