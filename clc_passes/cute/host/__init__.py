"""The host code that launches a CuTe DSL kernel."""
