"""The recorded calls that the agent has been handed, and what it did about them."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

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

    def start(self, name: str, given: Mapping[str, Any]) -> Handed | None:
        """The open call that a function of this name, with these parameters, carries out."""
        with self._lock:
            for handed in (each for alike in self._open.values() for each in alike):
                call = handed.call
                if name in (call.name, _function_name(call.name)) and not handed.ran:  # noqa: SIM102
                    if _fits(self._masks.translate(call.arguments), given):
                        handed.ran = True
                        self.visible.add(call.name)
                        return handed
        return None

    @contextmanager
    def watching(self, tools: set[str]) -> Iterator[None]:
        """Notice functions that are named after these tools. A request alone cannot show whether a tool ran."""
        names = set(map(_function_name, tools))

        def on_event(frame: FrameType, event: str, _: Any) -> None:
            if event == "call" and frame.f_code.co_name in names:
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


def _fits(recorded: Any, given: Mapping[str, Any]) -> bool:
    """A function may take its arguments one by one or in a dict, and may have had them turned into objects."""
    if not isinstance(recorded, dict):
        return True
    dicts = [each for name, each in given.items() if isinstance(each, dict) and name not in recorded]
    flat = {key: value for each in (*dicts, given) for key, value in each.items()}
    return all(
        flat[key] == value for key, value in recorded.items() if key in flat and type(flat[key]) in _kinds(value)
    )


def _kinds(value: Any) -> tuple[type, ...]:
    if isinstance(value, list | dict):
        members = value.values() if isinstance(value, dict) else value
        return () if any(isinstance(each, list | dict) for each in members) else (type(value),)
    return (int, float) if type(value) in (int, float) else (type(value),)
