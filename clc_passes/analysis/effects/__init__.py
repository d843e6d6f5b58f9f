"""What each op and instruction is known to do. One that no table lists is `Effect.UNKNOWN`."""

from .kinds import Effect
from .ops import CALLS, effects_of

__all__ = ["CALLS", "Effect", "effects_of"]
