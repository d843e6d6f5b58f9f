"""The CPU simulator: runs a lowered kernel under a seeded schedule, and checks its protocol."""

from .engine.rules import RuleError, RuleWarning
from .simulator import Exploration, Report, Simulator

__all__ = ["Exploration", "Report", "RuleError", "RuleWarning", "Simulator"]
