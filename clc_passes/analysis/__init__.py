"""Analyses of a whole kernel, and the checks that use them."""
