"""clc-passes."""
