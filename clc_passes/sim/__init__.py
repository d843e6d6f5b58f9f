"""The checker: simulates a kernel on the CPU under seeded schedules, and reports broken rules."""

from .engine.rules import RuleError, RuleWarning
from .simulator import Exploration, Report, Simulator

__all__ = ["Exploration", "Report", "RuleError", "RuleWarning", "Simulator"]
