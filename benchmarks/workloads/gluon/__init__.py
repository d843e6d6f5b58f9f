"""The GEMMs of kernels/gluon/, with the schedulers that an author would write by hand."""
