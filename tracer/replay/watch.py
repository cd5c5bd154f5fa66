"""Seeing whether a tool runs, which the agent's requests alone cannot show.

Python's profile hook reports two things: a function with the tool's name starts, and a function of any name that holds
the call's arguments returns the recorded result. Coverage tools and debuggers use other hooks.
"""

import contextlib
import json
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import FrameType
from typing import Any

from tracer.model import Call
from tracer.replay.calls import Calls, flattened, function_name

_PLUMBING = sys.stdlib_module_names | {"anthropic", "openai", "httpx2", "pydantic", "tracer"}
_RESULTS = (str, dict, list, tuple)
_SAMPLE = 2000


@contextlib.contextmanager
def watching(calls: Calls, tools: Iterable[str]) -> Iterator[None]:
    """Sets `started` and `ran` of the open calls. Under a profiler, which has the hook, it sees nothing."""
    if sys.getprofile() is not None:
        yield
        return
    names, is_over = set(map(function_name, tools)), False

    def on_event(frame: FrameType, event: str, value: Any) -> None:
        if is_over:  # before Python 3.12, each thread has to remove its own hook
            sys.setprofile(None)
        elif event == "call" and frame.f_code.co_name in names and _package(frame) not in sys.stdlib_module_names:
            _on_start(calls, frame)
        elif event == "return" and isinstance(value, _RESULTS) and _package(frame) not in _PLUMBING:
            _on_return(calls, frame, value)

    install: Callable[[Any], None] = getattr(threading, "setprofile_all_threads", threading.setprofile)
    install(on_event)
    sys.setprofile(on_event)
    try:
        yield
    finally:
        is_over = True
        install(None)


@lru_cache(maxsize=256)
def gist(text: str) -> str:
    """A result's first words, the same however it was serialised and whatever its times and fresh ids."""
    with contextlib.suppress(ValueError, RecursionError):
        text = str(json.loads(text))
    words = re.findall(r"\w+", text[: _SAMPLE * 2])
    return " ".join(word if word.isalpha() else re.sub(r"\w*\d\w*", "0", word) for word in words)[:_SAMPLE]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _on_start(calls: Calls, frame: FrameType) -> None:
    name, given = frame.f_code.co_name, frame.f_locals
    if any(function_name(each.call.name) == name and _holds(frame, each.call) for each in calls.waiting()):
        calls.start(name, given)


def _on_return(calls: Calls, frame: FrameType, value: object) -> None:
    for handed in calls.waiting():
        call = handed.call
        if call.result is not None and not handed.ran and _holds(frame, call) and calls.fits(call, frame.f_locals):
            members = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
            texts = (str(value), *(each for each in members if isinstance(each, str)))  # such as (text, is_error)
            recorded, *returned = (gist(calls.masks.hide(text)[0]) for text in (call.result.text, *texts))
            handed.ran = bool(recorded) and recorded in returned


def _holds(frame: FrameType, call: Call) -> bool:
    """Whether a function has the call in hand: some of its arguments or, if there are none, its name."""
    given = flattened(frame.f_locals)
    if call.arguments and isinstance(call.arguments, dict):
        return not given.keys().isdisjoint(call.arguments)
    names = [each for each in given.values() if isinstance(each, str)]
    return call.name in names or frame.f_code.co_name == function_name(call.name)
