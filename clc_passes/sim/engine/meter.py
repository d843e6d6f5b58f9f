"""Counts the work that threads do, which sets the simulated time and shows an endless loop."""

import ctypes

LINE_SHIFT, LINES = 8, 2**18
ITERATIONS_PER_TICK, COUNTED_ITERATIONS_PER_TICK = 512, 2**16
"""The iterations after which a loop lets other threads run: an unbounded one, and a counted one."""
SITES = 2**11
"""How many ops that touch global memory can be told apart."""


class Meter(ctypes.Structure):
    """The work since it was last read. It is a C struct, which native code shares."""

    _fields_ = (
        ("iterations", ctypes.c_uint64),
        ("calls", ctypes.c_uint64),
        ("new_lines", ctypes.c_uint64),  # Lines of global memory that were first touched.
        ("rounds", ctypes.c_uint64),  # The iterations of unbounded loops.
        ("instructions", ctypes.c_uint64),  # PTX instructions of whole warps, in the whole run.
        ("cells", ctypes.c_uint64),  # Cells of shared memory that transfers have checked.
        # Facts of the running cluster, with which native code stamps each access.
        ("time", ctypes.c_uint64),
        ("start", ctypes.c_uint64),
        ("first_number", ctypes.c_uint64),
        ("threads", ctypes.c_uint64),
        ("has_releases", ctypes.c_uint64),  # Once set, the engine must see every atomic.
        ("ignores_races", ctypes.c_uint64),
        ("jitter", ctypes.c_uint64),  # If not 0, the state of the random direction of rounding.
        ("read_unwritten", ctypes.c_uint64),
        ("unwritten", ctypes.c_uint64 * SITES),  # The first unwritten address that each op read.
        ("excused", ctypes.c_uint8 * SITES),  # Loads whose races have been noted for a trial.
        ("touched", ctypes.c_uint8 * LINES),
    )

    def touch(self, address: int) -> None:
        """Note an access to global memory."""
        line = (address >> LINE_SHIFT) % LINES
        self.new_lines += not self.touched[line]
        self.touched[line] = 1
