"""Counts the work that threads do, which sets the simulated time and shows an endless loop."""

import ctypes

LINE_SHIFT, LINES = 8, 2**18
ITERATIONS_PER_TICK, COUNTED_ITERATIONS_PER_TICK = 512, 2**16
"""How often a loop lets other threads run, and how often if it counts to a bound."""
SITES = 2**11
"""How many ops that touch global memory can be told apart."""


class Meter(ctypes.Structure):
    """The work since it was last read. It is a C struct, which native code shares."""

    _fields_ = (
        ("iterations", ctypes.c_uint64),
        ("calls", ctypes.c_uint64),
        ("new_lines", ctypes.c_uint64),  # Of global memory, touched for the first time.
        ("rounds", ctypes.c_uint64),  # The iterations of loops that count to no bound.
        ("instructions", ctypes.c_uint64),  # Of PTX, each for a whole warp, in the whole run.
        ("cells", ctypes.c_uint64),  # Of shared memory, that transfers were checked against.
        # What native code stamps an access with: facts of the cluster whose turn it is.
        ("time", ctypes.c_uint64),
        ("start", ctypes.c_uint64),
        ("first_number", ctypes.c_uint64),
        ("threads", ctypes.c_uint64),
        ("has_releases", ctypes.c_uint64),  # From then on the engine must see every atomic.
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
