"""Lowerings from `clc` to nvvm and rocdl."""
