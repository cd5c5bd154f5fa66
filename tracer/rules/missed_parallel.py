import re
from collections import deque
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Struct

from tracer.analysis.patterns import lazy
from tracer.model import Call, Evidence, Finding, Message, Result, Setup, Turn
from tracer.rules._calls import Calls, leaves, shown
from tracer.rules.base import Rule
from tracer.rules.checker import Checker

_SOURCES_KEPT = 4
_LONGEST_SOURCE = 20_000
_ONE_AT_A_TIME = lazy(
    r"\b(?:one|single)\b[^.\n]{0,40}\b(?:at a time|per (?:turn|response|message|step))|\bexactly one\b", re.I
)


class _Streak(Struct):
    calls: list[Call]
    sources: tuple[str, ...]
    """What the model had just read when it made the first call."""
    first_values: set[tuple[str, str]]
    values: set[str]
    finding: Finding | None = None


class MissedParallel(Rule):
    """Independent reads spread over several turns.

    ## What it flags

    Three or more turns in a row that each make one successful read, when the model already had every argument before
    the first of them. A read that uses something from the result before it is not independent, and neither is paging
    or a reworded search. It is silent when the request or the system prompt asks for one call at a time.

    ## Why it matters

    Each extra turn sends the whole context again and waits for the model. One turn with three calls does the same
    work for about a third of the input tokens and time.

    ## Example

        user:   Compare orders ORD-1, ORD-2 and ORD-3.
        turn 1: lookup_order(order_id="ORD-1")
        turn 2: lookup_order(order_id="ORD-2")
        turn 3: lookup_order(order_id="ORD-3")

    ## How to fix it

    Say in the system prompt that independent calls should be made together, and return all the results of a turn in
    one message. Or let the tool take a list.

    ## Options

    - `turns`: how many such turns in a row make a finding.
    """

    name = "missed-parallel"
    severity = "note"
    defaults: ClassVar[dict[str, Any]] = {"turns": 3}

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.calls = checker.shared(Calls)
        self.recent: deque[str] = deque(maxlen=_SOURCES_KEPT)
        self.streak: _Streak | None = None
        self.system = ""
        self.is_allowed: bool | None = None
        self.turn: Turn | None = None

    def on_setup(self, setup: Setup) -> None:
        self.system, self.is_allowed = setup.system or "", None

    def on_message(self, message: Message) -> None:
        self.recent.append(message.text[:_LONGEST_SOURCE])
        if message.role == "user":
            self.streak = None

    def on_turn(self, turn: Turn) -> None:
        self.turn = turn
        if turn.call_count != 1:
            self.streak = None

    def on_result(self, result: Result) -> None:
        call = self.calls.by_step.get(result.call_step)
        if call is None or result.context or result.failed or call.parallel > 1:
            self.streak = None
        elif self.calls.effects[call.index] == "read":
            self._take(call)
        else:
            self.streak = None
        self.recent.append(result.text[:_LONGEST_SOURCE])

    def _take(self, call: Call) -> None:
        pairs, streak = set(leaves(call.arguments)), self.streak
        values = {value for _, value in pairs}
        if streak is None or not _is_independent(pairs, streak, list(self.recent)[-len(streak.calls) :]):
            self.streak = _Streak([call], tuple(self.recent), pairs, values)
            return
        streak.calls.append(call)
        streak.values |= values
        if len(streak.calls) < self.options["turns"] or not self._may_batch():
            return
        message = f"{len(streak.calls):,} independent reads took a turn each, and could have been made together."
        if streak.finding is None:
            streak.finding = self.report(
                streak.calls[0],
                message,
                "Ask in the system prompt for independent calls to be made together, or let the tool take a list.",
                calls=[each.id for each in streak.calls],
                evidence=[Evidence(text=shown(each), step=each.index) for each in streak.calls[:3]],
            )
        else:
            streak.finding.message = message
            streak.finding.calls.append(call.id)
            self.revised(streak.finding)

    def _may_batch(self) -> bool:
        if self.is_allowed is None:
            self.is_allowed = _ONE_AT_A_TIME.search(self.system) is None
        params = self.turn.request.params if self.turn else {}
        choice = params.get("tool_choice")
        turned_off = isinstance(choice, dict) and choice.get("disable_parallel_tool_use")
        return self.is_allowed and not turned_off and params.get("parallel_tool_calls") is not False


def _is_independent(pairs: set[tuple[str, str]], streak: _Streak, since: list[str]) -> bool:
    """The call asks for something new, and names it in words from before the streak, not from the results `since`."""
    changed = [value for _, value in pairs - streak.first_values]
    for value in changed:
        if len(value) <= (4 if value.isdigit() else 2) or _is_in(value, since) or not _is_in(value, streak.sources):
            return False
    return not streak.values.issuperset(changed)


def _is_in(value: str, texts: Sequence[str]) -> bool:
    return any(value in text for text in texts)
