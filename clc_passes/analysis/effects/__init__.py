"""What each op and instruction is known to do. One that no table lists is `Effect.UNKNOWN`."""

from .kinds import Effect
from .ops import CALLS, effects_of
from .table import OP_TABLE, Access, Rows, Space, Trait

__all__ = ["CALLS", "OP_TABLE", "Access", "Effect", "Rows", "Space", "Trait", "effects_of"]
