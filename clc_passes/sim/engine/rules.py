"""The rules that the simulator checks, and the error that reports a broken one."""

from collections.abc import Sequence

from ...errors import SimulationError
from .sites import Site

# Rule name: how to mend a kernel that breaks it.
RULES = {
    "not-modelled": "run this kernel on a GPU, or write it with ops that the simulator models",
    "out-of-bounds": "guard the access, or pass a larger array",
    "misaligned": "align the address, or state a smaller alignment",
    "read-only": "pass a writable array, and store to no constant",
    "division-by-zero": "guard the division",
    "trap": "mend the kernel or its arguments",
    "deadlock": "check the arrival counts, byte counts and parities of what they wait for",
    "endless-loop": "check the loop's exit; if it is only long, pass a larger max_steps",
    "divergent-barrier": "let every thread reach the same barrier",
    "warp-mask": "name the executing lane in the mask",
    "shared-race": "put a barrier, or a releasing arrive and an acquiring wait, between the two",
    "proxy-fence": "put fence.proxy.async.shared::cta on the path from the one to the other",
    "async-wait": "wait for the transfer first, with acquire, and loop until the wait succeeds",
    "mbarrier-lifetime": (
        "initialise it once, publish that with a barrier (after fence.mbarrier_init if the "
        "barrier is relaxed), and invalidate it before its bytes are reused"
    ),
    "mbarrier-count": "make the counts match the arrivals and bytes of one phase",
    "mbarrier-phase": "let every waiter see a phase before the next one can end",
    "mbarrier-scope": "give the op cluster scope",
    "own-block": "use an address in the thread's own block, or an op that reaches the cluster",
    "absent-block": (
        "start with a cluster barrier, and end with one or with waits for all that is sent"
    ),
    "exit-in-flight": "wait for every request and copy before the block exits",
    "one-issuer": "let one thread of the cluster issue, and give each request in flight a slot",
    "opaque-response": "load all 128 bits at once, and decode them with query_cancel only",
    "request-after-failure": "stop issuing once the block has read a failed response",
    "failed-response": "read the coordinates only where is_canceled is true",
    "lost-tile": "read every response, and run the tile of each success",
    "target": "choose a target that has the op",
    "dependent-launch": "run griddepcontrol.wait first, in every thread that touches it",
    "dirty-counter": "give each launch in flight a counter of its own, and leave it as zeroes",
}


class RuleError(SimulationError):
    """A broken rule. `seed` replays it, and is None if the kernel was refused before it ran."""

    def __init__(
        self, rule: str, site: Site, message: str, notes: Sequence[tuple[Site, str]] = ()
    ) -> None:
        super().__init__(rule, site, message, notes)
        self.rule = rule
        self.location = site.location
        self.seed: int | None = None
        self._lines = [
            f"{site.location}: error: '{site.name}' op {message}; {RULES[rule]} [{rule}]",
            *(f"{other.location}: note: {text}" for other, text in notes),
        ]

    def __str__(self) -> str:
        replay = [] if self.seed is None else [f"note: seed {self.seed} replays this schedule"]
        return "\n".join(self._lines + replay)
