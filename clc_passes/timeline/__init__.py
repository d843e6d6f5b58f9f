"""Records where and when each tile ran, as a Perfetto trace, a picture and the SMs' idle share."""

from .recording import record
from .timeline import Timeline, picture

__all__ = ["Timeline", "picture", "record"]
