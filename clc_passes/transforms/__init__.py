"""Rewrites from `clc` to `clc`."""
