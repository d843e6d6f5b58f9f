"""What each op and instruction is known to do. One that no table lists is `Effect.UNKNOWN`."""

from .kinds import Effect
from .ops import CALLS, effects_of
from .table import MEANINGS, Access, Rows, Space, Trait

__all__ = ["CALLS", "MEANINGS", "Access", "Effect", "Rows", "Space", "Trait", "effects_of"]
