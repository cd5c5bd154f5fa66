"""A debugger for LLM tool-use loops."""

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

# Names are imported on first use, so that the command and the pytest plugin start quickly.
if TYPE_CHECKING:
    from tracer.api.database import Database as Database
    from tracer.api.database import load as load
    from tracer.api.database import open as open
    from tracer.api.recording import Recording as Recording
    from tracer.api.run import Run as Run
    from tracer.errors import TracerError as TracerError
    from tracer.guard.checkpoint import Ask
    from tracer.guard.loop import Outcome as Outcome
    from tracer.guard.pending import Pending as Pending
    from tracer.guard.policy import PolicySource
    from tracer.guard.verdicts import Denied as Denied
    from tracer.guard.verdicts import allow as allow
    from tracer.guard.verdicts import ask as ask
    from tracer.guard.verdicts import deny as deny
    from tracer.guard.verdicts import modify as modify
    from tracer.guard.whatif import what_if as what_if
    from tracer.model import Call as Call
    from tracer.model import Decision as Decision
    from tracer.model import Evidence as Evidence
    from tracer.model import Finding as Finding
    from tracer.model import Result as Result
    from tracer.model import Turn as Turn
    from tracer.model import Usage as Usage
    from tracer.rules import Rule as Rule

_HOMES = {
    "tracer.api.database": ("Database", "load", "open"),
    "tracer.api.recording": ("Recording",),
    "tracer.api.run": ("Run",),
    "tracer.errors": ("TracerError",),
    "tracer.guard.loop": ("Outcome",),
    "tracer.guard.pending": ("Pending",),
    "tracer.guard.verdicts": ("Denied", "allow", "ask", "deny", "modify"),
    "tracer.guard.whatif": ("what_if",),
    "tracer.model": ("Call", "Decision", "Evidence", "Finding", "Result", "Turn", "Usage"),
    "tracer.rules": ("Rule",),
}


# Python binds a subpackage to its parent on first import. Get that over with, or it would hide the function.
importlib.import_module("tracer.record")


def record(
    name: str | None = None,
    *,
    policy: "PolicySource | None" = None,
    ask: "Ask | None" = None,
    tags: Mapping[str, object] | None = None,
    db: str | os.PathLike[str] | None = None,
) -> "Recording":
    """Start recording. Use it as a context manager, and call the model through `rec.wrap(client)`.

    `policy` is a policy file, or a dict of the same shape. `ask` is given each call that needs a person's approval;
    without it, the question goes to the terminal if there is one.
    """
    from tracer.api.recording import Recording

    return Recording(name, tags, db, policy, ask)


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module 'tracer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return ["record", *(name for names in _HOMES.values() for name in names)]
