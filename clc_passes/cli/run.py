"""`clc-run`: runs one kernel of a file, on the GPU or in the simulator."""

import sys
from collections.abc import Sequence

from . import tool
from .phases import Phases
from .run_flags import parse_flags


def main(arguments: Sequence[str] | None = None) -> int:
    def job() -> bool:
        flags = parse_flags(sys.argv[1:] if arguments is None else arguments)
        from .execution import execute  # after the flags, so that --help need not load NumPy

        phases = Phases()
        return phases.guard("clc-run", lambda: execute(flags, phases))

    return tool.exit_status("clc-run", job)


if __name__ == "__main__":
    sys.exit(main())
