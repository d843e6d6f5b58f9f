"""The LLVM dialect's enums for atomics. `str` of a member is its number, as MLIR parses it."""

import enum


class Ordering(enum.IntEnum):
    MONOTONIC = 2
    ACQUIRE = 4
    RELEASE = 5
    ACQUIRE_RELEASE = 6
    SEQUENTIAL = 7


class AtomicOp(enum.IntEnum):
    XCHG = 0
    ADD = 1
    MAX = 7
    UMAX = 9
    UMIN = 10
    FADD = 11
