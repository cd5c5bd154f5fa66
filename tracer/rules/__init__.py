"""Rules see a run one step at a time, so the same code checks a saved run and a live one."""

import importlib
from typing import TYPE_CHECKING, Any

from tracer.rules.settings import Settings

# Listing runs needs only the settings' key, and should not pay for the model or the rules.
if TYPE_CHECKING:
    from tracer.rules.base import Rule
    from tracer.rules.checker import Checker, Checks, check

__all__ = ["Checker", "Checks", "Rule", "Settings", "check"]
_HOMES = {"Rule": "base", "Checker": "checker", "Checks": "checker", "check": "checker"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
