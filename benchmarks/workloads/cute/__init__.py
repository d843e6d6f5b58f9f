"""One axpy in CuTe DSL: with no scheduler, with ours and with CuTe DSL's own."""
