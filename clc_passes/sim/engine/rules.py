"""The rules that the simulator checks, and how a broken one is reported."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...errors import SimulationError
from .sites import Site

Notes: TypeAlias = Sequence[tuple[Site, str]]

# Rule name: how to mend a kernel that breaks it. These stop the run.
ERRORS = {
    "not-modelled": "run this kernel on a GPU, or write it with ops that the simulator models",
    "out-of-bounds": "guard the access, or pass a larger array",
    "misaligned": "align the address, or state a smaller alignment",
    "read-only": "pass a writable array, and store to no constant",
    "division-by-zero": "guard the division",
    "trap": "mend the kernel or its arguments",
    "deadlock": "check the arrival counts, byte counts and parities of what they wait for",
    "endless-loop": "check the loop's exit; if it is only long, pass a larger max_steps",
    "divergent-barrier": "let every thread reach the same barrier",
    "barrier-phase": "let the warp first wait for something that follows the end of that use",
    "warp-mask": "name in the mask the executing lane, and each lane that is read",
    "global-race": (
        "put a barrier between the two, or a release after the one and an acquire before the "
        "other, with scopes that hold both threads"
    ),
    "shared-race": "put a barrier, or a releasing arrive and an acquiring wait, between the two",
    "proxy-fence": (
        "put fence.proxy.async.shared::cta on a path of releases and acquires from the one to the "
        "other, or the two sync_restrict proxy fences around a relaxed one"
    ),
    "async-wait": "wait for the transfer first, with acquire, and loop until the wait succeeds",
    "mbarrier-lifetime": (
        "initialise it once, publish that with a barrier (after fence.mbarrier_init if the "
        "barrier is relaxed), and invalidate it before its bytes are reused"
    ),
    "mbarrier-count": "make the counts match the arrivals and bytes of one phase",
    "mbarrier-phase": "let every waiter see a phase before the next one can end",
    "own-block": "use an address in the thread's own block, or an op that reaches the cluster",
    "absent-block": (
        "start with a cluster barrier, and end with one or with waits for all that is sent"
    ),
    "exit-in-flight": "wait for every request and copy before the block exits",
    "one-issuer": "let one thread of the cluster issue, and give each request in flight a slot",
    "opaque-response": "load all 128 bits at once, and decode them with query_cancel only",
    "request-after-failure": "stop issuing once the block has read a failed response",
    "lost-tile": "read every response, and run the tile of each success",
    "target": "choose a target that has the op",
    "dependent-launch": "run griddepcontrol.wait first, in every thread that touches it",
    "dirty-counter": "give each launch in flight a counter of its own, and leave it as zeroes",
    "tensor-map": "pass a tensor map that fits the copy",
    "tensor-memory": (
        "allocate it before its use, keep each warp to its own lanes, and free it before the exit"
    ),
    "wgmma-fence": "run wgmma.fence first, in every warp of the group",
    "register-count": "ask for a multiple of 8 from 24 to 256",
    "unwritten-read": "write that memory first, mask the load, or allocate it as zeros",
    "wrong-join": "make `combine` associative, and start each piece from its identity",
    "unstable-output": "order each volatile or relaxed access, and use only defined values",
}

# Shipped kernels break these, although the PTX manual forbids most of it. The run goes on.
WARNINGS = {
    "benign-race": "let one thread store, or acquire what is read",
    "exit-before-barrier": "let the threads skip their work, and stay for the barrier",
    "undefined-lane": "make sure that the value is not used",
    "half-fence": "run the acquire half of the fence first",
    "mbarrier-scope": "give the op cluster scope",
    "failed-response": "read the coordinates only where is_canceled is true",
    "unfenced-reuse": "put fence.proxy.async between the two",
    "unfenced-copy": "put fence.proxy.async after the wait for the copy",
    "unsynced-lanes": "put bar.warp.sync before the lane that arrives for its warp",
    "unawaited-copy": "wait for it, or skip it if it is a load past the end",
    "unawaited-load": "run tcgen05.wait::ld before the columns are handed on",
    "unawaited-phase": "let some thread wait for each phase",
    "foreign-lanes": "add the warp's first lane to the address",
    "not-computed": "compare the kernel's results on a GPU",
    "undefined-quotient": "make sure that the value is not used",
    "order-dependent": "make sure that every order is right",
}


WAIVABLE = (
    "out-of-bounds", "global-race", "unwritten-read", "shared-race", "proxy-fence", "async-wait",
    "mbarrier-phase", "exit-in-flight", "wrong-join", "unstable-output", *WARNINGS,
)  # fmt: skip
"""The rules that can be waived, since a run can continue after they are broken."""

# More specific fixes, by the rule and the way in which it was broken.
_CASES = {
    ("out-of-bounds", "wrap"): "compute the offset in 64 bits",
    ("out-of-bounds", "space"): "keep the pointer generic, or in its own address space",
    ("out-of-bounds", "stray"): "guard the access, or check the index that it uses",
    ("tensor-map", "corner"): "keep the corner of a tensor store at or after 0, and mask the rest",
    ("async-wait", "read only"): "wait for the store, without '.read', before it is handed on",
    ("tensor-memory", "growth"): "make the largest allocation first",
}


def _text(severity: str, fix: str, rule: str, site: Site, message: str, notes: Notes) -> str:
    first = f"{site.location}: {severity}: '{site}' op {message}; {fix} [{rule}]"
    places = (*site.origins, *((other.location, text) for other, text in notes))
    return "\n".join([first, *(f"{place}: note: {text}" for place, text in places)])


@dataclass(frozen=True)
class RuleWarning:
    """A broken rule that lets the run go on."""

    rule: str
    location: str
    text: str
    case: str = ""

    def __str__(self) -> str:
        return self.text

    def with_fix(self, fix: str) -> "RuleWarning":
        return replace(self, text=self.text.replace(WARNINGS[self.rule], fix, 1))


class Warnings(dict[tuple[str, str], RuleWarning]):
    """The first warning of each rule at each place, but for the rules that are `waived`."""

    def __init__(self, waived: Collection[str] = ()) -> None:
        self._waived = waived

    def is_new(self, rule: str, site: Site) -> bool:
        return (rule, site.location) not in self and rule not in self._waived

    def add(self, rule: str, site: Site, message: str, notes: Notes = (), case: str = "") -> None:
        if self.is_new(rule, site):
            text = _text("warning", WARNINGS[rule], rule, site, message, notes)
            self[rule, site.location] = RuleWarning(rule, site.location, text, case)


class RuleError(SimulationError):
    """A broken rule. `seed` replays it, and is None if the kernel was refused before it ran."""

    def __init__(
        self, rule: str, site: Site, message: str, notes: Notes = (), case: str = ""
    ) -> None:
        super().__init__(rule, site, message, notes, case)
        self.rule, self.case = rule, case
        self.location = site.location
        self.fix = _CASES.get((rule, case), ERRORS[rule])
        self.seed: int | None = None
        self.warnings: tuple[RuleWarning, ...] = ()
        """The warnings that came before the error. One of them may be its cause."""

    def __str__(self) -> str:
        replay = [] if self.seed is None else [f"note: seed {self.seed} replays this schedule"]
        text = _text("error", self.fix, *self.args[:4])
        return "\n".join([text, *map(str, self.warnings), *replay])
