"""What tensor cores compute, and where each instruction finds its operands."""
