"""Following a run a step at a time."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

from tracer.model import STEP_TYPES, Attempt, Call, Decision, Message, Notice, Result, Setup, Status, Step, Turn

EVENTS = (*STEP_TYPES, "end")
_METHODS = {event: f"on_{event}" for event in EVENTS}


class Watcher:
    """A subclass overrides the `on_` methods that it needs."""

    def on_setup(self, setup: Setup) -> None: ...
    def on_message(self, message: Message) -> None: ...
    def on_attempt(self, attempt: Attempt) -> None: ...
    def on_turn(self, turn: Turn) -> None: ...
    def on_call(self, call: Call) -> None: ...
    def on_result(self, result: Result) -> None: ...
    def on_decision(self, decision: Decision) -> None: ...
    def on_notice(self, notice: Notice) -> None: ...
    def on_end(self, status: Status) -> None: ...

    def feed(self, step: Step) -> None:
        getattr(self, _METHODS[step.kind])(step)


def hooks_of(watcher: Watcher) -> dict[str, Callable[[Any], None]]:
    """The methods that it overrides, by event, so that a caller can skip the rest."""
    return {event: getattr(watcher, _METHODS[event]) for event in _events(cast(Any, type(watcher)))}


@cache
def _events(kind: type[Watcher]) -> list[str]:
    return [event for event, name in _METHODS.items() if getattr(kind, name) is not getattr(Watcher, name)]
