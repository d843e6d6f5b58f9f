"""Counts the work that threads do, which sets the simulated time and shows an endless loop."""

import ctypes

LINE_SHIFT, LINES = 8, 2**18


class Meter(ctypes.Structure):
    """The work since it was last read. It is a C struct, which native code shares."""

    _fields_ = (
        ("iterations", ctypes.c_uint64),
        ("calls", ctypes.c_uint64),
        ("new_lines", ctypes.c_uint64),  # Of global memory, touched for the first time.
        ("rounds", ctypes.c_uint64),  # The iterations of loops that count to no bound.
        # What native code stamps an access with: facts of the cluster whose turn it is.
        ("time", ctypes.c_uint64),
        ("start", ctypes.c_uint64),
        ("first_number", ctypes.c_uint64),
        ("threads", ctypes.c_uint64),
        ("has_releases", ctypes.c_uint64),  # From then on the engine must see every atomic.
        ("touched", ctypes.c_uint8 * LINES),
    )

    def touch(self, address: int) -> None:
        """Note an access to global memory."""
        line = (address >> LINE_SHIFT) % LINES
        self.new_lines += not self.touched[line]
        self.touched[line] = 1
