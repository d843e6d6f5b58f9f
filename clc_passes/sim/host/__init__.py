"""Turns a lowered kernel into host code in which every hardware op calls its model."""
