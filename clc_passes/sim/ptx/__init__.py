"""The PTX front end: compiles a kernel for the CPU, a warp at a time, with calls of models."""
