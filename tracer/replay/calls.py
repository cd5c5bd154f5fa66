"""The recorded calls that the agent has been handed, and what it did about them."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from tracer.model import Call
from tracer.replay.masks import Masks
from tracer.replay.tape import Entry


@dataclass(slots=True, eq=False)
class Handed:
    entry: Entry
    call: Call
    started: bool = False
    """A function with the tool's name was given it, and may yet refuse it."""
    ran: bool = False
    """The tool was seen to give the recorded result."""
    from_trace: bool = False
    """That was a stand-in, which did nothing."""
    errors: set[str] = field(default_factory=set)
    """If the recording has it fail: the gist of each exception that was raised over it."""
    failed_again: bool = False
    """One of those is the recorded one."""

    def __str__(self) -> str:
        return f"{self.call.name}({self.call.summary()})"


class Calls:
    def __init__(self, masks: Masks) -> None:
        self.masks = masks
        self._lock = threading.RLock()
        self.all: list[Handed] = []
        self._latest: dict[str, Handed] = {}
        self._open: dict[str, list[Handed]] = {}
        self.visible: set[str] = set()
        """Tools whose function is known, so that not seeing it start means that it did not run."""

    def hand(self, entry: Entry) -> None:
        with self._lock:
            for call in entry.calls:
                handed = self._latest[call.id] = Handed(entry, call)
                self.all.append(handed)
                self._open.setdefault(call.id, []).append(handed)

    def is_open(self, call_id: str) -> bool:
        return call_id in self._open

    def answered(self, call_id: str) -> Handed:
        with self._lock:
            handed = self._open[call_id].pop(0)
            if not self._open[call_id]:
                del self._open[call_id]
            return handed

    def find(self, call_id: str) -> Handed | None:
        return self._latest.get(call_id)

    def waiting(self) -> list[Handed]:
        with self._lock:
            return [each for alike in self._open.values() for each in alike]

    def start(self, name: str, given: Mapping[str, Any]) -> Handed | None:
        """The open call that a function of this name, with these parameters, carries out."""
        with self._lock:
            for handed in self.waiting():
                call = handed.call
                if name in (call.name, function_name(call.name)) and not handed.started and self.fits(call, given):
                    handed.started = True
                    self.visible.add(call.name)
                    return handed
        return None

    def fits(self, call: Call, given: Mapping[str, Any]) -> bool:
        """Whether no variable contradicts the call. An argument that has become an object cannot be compared."""
        recorded, flat = self.masks.translate(call.arguments), flattened(given)
        return not isinstance(recorded, dict) or all(
            flat[key] == value for key, value in recorded.items() if key in flat and type(flat[key]) in _kinds(value)
        )


def function_name(tool: str) -> str:
    return tool.rpartition(".")[2].rpartition("__")[2].replace("-", "_")


def flattened(given: Mapping[str, Any], depth: int = 2) -> dict[str, Any]:
    """A function may take its arguments one by one, in a dict or a pydantic model, or within the call's block."""
    flat: dict[str, Any] = {}
    for each in given.values() if depth else ():
        if isinstance(each, dict | BaseModel):
            flat |= flattened(each if isinstance(each, dict) else vars(each), depth - 1)
    return flat | dict(given)


def _kinds(value: Any) -> tuple[type, ...]:
    if isinstance(value, list | dict):
        members = value.values() if isinstance(value, dict) else value
        return () if any(isinstance(each, list | dict) for each in members) else (type(value),)
    return (int, float) if type(value) in (int, float) else (type(value),)
