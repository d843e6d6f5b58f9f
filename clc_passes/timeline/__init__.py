"""Where and when each tile ran: a Perfetto trace, a picture and the idle share."""

from .recording import record
from .timeline import Timeline, picture

__all__ = ["Timeline", "picture", "record"]
