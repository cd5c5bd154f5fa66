"""The recorded calls that the agent has been handed, and what it did about them."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

from pydantic import BaseModel

from tracer.model import Call
from tracer.replay.masks import Masks
from tracer.replay.tape import Entry


@dataclass(slots=True, eq=False)
class Handed:
    entry: Entry
    call: Call
    ran: bool = False
    """Its tool's function was seen to start."""
    from_trace: bool = False
    """That function gave the recorded result, and did nothing."""

    def __str__(self) -> str:
        return f"{self.call.name}({self.call.summary()})"


class Calls:
    def __init__(self, masks: Masks) -> None:
        self._masks = masks
        self._lock = threading.RLock()
        self.all: list[Handed] = []
        self._open: dict[str, list[Handed]] = {}
        self.visible: set[str] = set()
        """Tools whose function is known, so that not seeing it start means that it did not run."""

    def hand(self, entry: Entry) -> None:
        with self._lock:
            for call in entry.calls:
                self.all.append(Handed(entry, call))
                self._open.setdefault(call.id, []).append(self.all[-1])

    def is_open(self, call_id: str) -> bool:
        return call_id in self._open

    def answered(self, call_id: str) -> Handed:
        with self._lock:
            handed = self._open[call_id].pop(0)
            if not self._open[call_id]:
                del self._open[call_id]
            return handed

    def find(self, call_id: str) -> Handed | None:
        return next((each for each in reversed(self.all) if each.call.id == call_id), None)

    def _waiting(self) -> list[Handed]:
        with self._lock:
            return [each for alike in self._open.values() for each in alike]

    def start(self, name: str, given: Mapping[str, Any]) -> Handed | None:
        """The open call that a function of this name, with these parameters, carries out."""
        with self._lock:
            for handed in self._waiting():
                call = handed.call
                is_named = name in (call.name, _function_name(call.name))
                if is_named and not handed.ran and _fits(self._masks.translate(call.arguments), given):
                    handed.ran = True
                    self.visible.add(call.name)
                    return handed
        return None

    @contextmanager
    def watching(self, tools: set[str]) -> Iterator[None]:
        """Notice functions that are named after these tools. A request alone cannot show whether a tool ran."""
        names = set(map(_function_name, tools))

        def on_event(frame: FrameType, event: str, _: Any) -> None:
            if event == "call" and frame.f_code.co_name in names and _is_a_tool(frame, self._waiting()):
                self.start(frame.f_code.co_name, frame.f_locals)

        if sys.getprofile() is not None:  # a profiler has the hook
            yield
            return
        install: Callable[[Any], None] = getattr(threading, "setprofile_all_threads", threading.setprofile)
        install(on_event)
        sys.setprofile(on_event)
        try:
            yield
        finally:
            install(None)
            sys.setprofile(None)


def _function_name(tool: str) -> str:
    return tool.rpartition(".")[2].rpartition("__")[2].replace("-", "_")


def _is_a_tool(frame: FrameType, calls: Iterable[Handed]) -> bool:
    """`re.search` is not the tool `search`: a tool is outside the standard library, and takes what the model sent."""
    if str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        return False
    given = _flat(frame.f_locals)
    arguments = (each.call.arguments for each in calls if _function_name(each.call.name) == frame.f_code.co_name)
    return any(not (each and isinstance(each, dict)) or each.keys() & given.keys() for each in arguments)


def _flat(given: Mapping[str, Any]) -> dict[str, Any]:
    """A function may take its arguments one by one, in a dict or in a pydantic model."""
    holders = (vars(each) if isinstance(each, BaseModel) else each for each in given.values())
    return {key: value for each in (*holders, dict(given)) if isinstance(each, dict) for key, value in each.items()}


def _fits(recorded: Any, given: Mapping[str, Any]) -> bool:
    """An argument that has been turned into an object cannot be compared."""
    if not isinstance(recorded, dict):
        return True
    flat = _flat(given)
    return all(
        flat[key] == value for key, value in recorded.items() if key in flat and type(flat[key]) in _kinds(value)
    )


def _kinds(value: Any) -> tuple[type, ...]:
    if isinstance(value, list | dict):
        members = value.values() if isinstance(value, dict) else value
        return () if any(isinstance(each, list | dict) for each in members) else (type(value),)
    return (int, float) if type(value) in (int, float) else (type(value),)
