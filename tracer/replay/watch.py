"""Seeing whether a tool runs, which the agent's requests alone cannot show.

Python's profile hook reports two things: a function with the tool's name starts, and a function of any name that holds
the call's arguments returns the recorded result. Coverage tools and debuggers use other hooks. A tool that failed by
raising returns nothing, so such a function's exceptions are compared with the recorded error too.
"""

import contextlib
import json
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import FrameType
from typing import Any

from tracer.model import Call
from tracer.replay.calls import Calls, flattened, function_name
from tracer.replay.raising import seeing_exceptions

_PLUMBING = sys.stdlib_module_names | {"anthropic", "openai", "httpx2", "pydantic", "tracer"}
_RESULTS = (str, dict, list, tuple)
_SAMPLE = 2000
_ERROR_WORDS = 12


@contextlib.contextmanager
def watching(calls: Calls, tools: Iterable[str]) -> Iterator[None]:
    """Notes on the open calls what is seen of them. Under a profiler, which has the hook, it sees nothing."""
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
        with seeing_exceptions(partial(_on_raise, calls)):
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


def quotes(text: str, words: str) -> bool:
    """Whether a gist stands near the start or the end of a text, which is where an error's message does."""
    return bool(words) and any(f" {words} " in f" {gist(part)} " for part in (text, text[-_SAMPLE:]))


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


def _on_raise(calls: Calls, frame: FrameType, error: BaseException) -> None:
    if isinstance(error, StopIteration | StopAsyncIteration | GeneratorExit) or _package(frame) in _PLUMBING:
        return
    for handed in calls.waiting():
        call, result = handed.call, handed.call.result
        failed = result is not None and (result.failed or call.failed)
        if result is not None and failed and _holds(frame, call) and calls.fits(call, frame.f_locals):
            said = _opening(calls, error)
            handed.errors.add(said)
            # Any check may name the value that it refuses, but a KeyError has nothing else to say.
            if isinstance(error, KeyError) or not quotes(str(call.arguments), said):
                recorded = (calls.masks.hide(text)[0] for text in (result.text, call.traceback or ""))
                handed.failed_again |= any(quotes(text, said) for text in recorded)


def _opening(calls: Calls, error: BaseException) -> str:
    """The first words of its message, since a harness may cut the rest."""
    try:
        line = str(error).strip().partition("\n")[0]
    except Exception:  # it would come up in the agent's code
        return ""
    return " ".join(gist(calls.masks.hide(line)[0]).split()[:_ERROR_WORDS])


def _holds(frame: FrameType, call: Call) -> bool:
    """Whether a function has the call in hand: some of its arguments or, if there are none, its name."""
    given = flattened(frame.f_locals)
    if call.arguments and isinstance(call.arguments, dict):
        return not given.keys().isdisjoint(call.arguments)
    names = [each for each in given.values() if isinstance(each, str)]
    return call.name in names or frame.f_code.co_name == function_name(call.name)
