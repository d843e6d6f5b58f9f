"""The `clc` ops: each one's definition, builder, verifier and documentation."""
