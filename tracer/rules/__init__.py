"""Rules see a run one step at a time, so the same code checks a saved run and a live one."""

from tracer.rules.base import Rule
from tracer.rules.checker import Checker, check
from tracer.rules.settings import Settings

__all__ = ["Checker", "Rule", "Settings", "check"]
