"""`--break`: where the proxy stops for the operator."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tracer.errors import TracerError
from tracer.guard.findings import Findings
from tracer.guard.policy import settings_for
from tracer.model import Call, Decision, Result, Step, Turn
from tracer.rules import Settings
from tracer.rules.registry import rule_named
from tracer.text import one_line

BREAKPOINT_RULE = "breakpoint"


@dataclass(frozen=True)
class Breaks:
    tools: frozenset[str]
    turns: frozenset[int]
    on_error: bool
    on_step: bool
    rules: Settings

    @classmethod
    def parse(cls, given: Iterable[str]) -> Self:
        tools, turns, words = set(), set(), set()
        for each in given:
            kind, _, value = each.partition(":")
            if kind == "tool" and value:
                tools.add(value)
            elif kind == "turn" and value.isdecimal() and int(value) > 0:
                turns.add(int(value))
            else:
                words.add(each)
        for name in (rules := sorted(words - {"error", "step"})):
            try:
                rule_named(name)
            except TracerError as error:
                raise TracerError(f"--break takes a rule, tool:NAME, turn:N, error or step. {error}") from None
        return cls(frozenset(tools), frozenset(turns), "error" in words, "step" in words, settings_for(rules))


class Breakpoints:
    """The breakpoints of one run."""

    def __init__(self, breaks: Breaks) -> None:
        self.stepping = False
        """The operator asked to stop at whatever comes next."""
        self.fed = 0
        self._breaks, self._findings = breaks, Findings(breaks.rules)
        self._turn = 0
        self._failures: list[Result] = []
        self._new_failures: list[Result] = []

    def feed(self, step: Step) -> None:
        self.fed += 1
        self._findings.feed(step)
        if isinstance(step, Turn):
            self._turn, self._failures, self._new_failures = step.turn, self._new_failures, []
        elif isinstance(step, Result) and self._breaks.on_error and not step.context and step.failed:
            self._new_failures.append(step)

    def hit(self, call: Call | None, *, first: bool) -> Decision | None:
        """A breakpoint on a turn stops at the first of its calls or, if it makes none, at its words."""
        breaks = self._breaks
        for finding in self._findings.worth_a_stop(call, first=first):
            return _stop(f"{finding.rule}: {finding.message}", *(each.text for each in finding.evidence))
        if first and self._failures:
            errors = (f"{each.name} in turn {each.turn}: {one_line(each.text, 300)}" for each in self._failures)
            return _stop("error: this is the model's answer to a failed call.", *errors)
        if first and self._turn in breaks.turns:
            return _stop(f"turn:{self._turn}")
        if call is not None and call.name in breaks.tools:
            return _stop(f"tool:{call.name}")
        return _stop("step") if self.stepping or (breaks.on_step and call is not None) else None


def _stop(reason: str, *evidence: str) -> Decision:
    return Decision(verdict="ask", rule=BREAKPOINT_RULE, reason=reason, evidence=list(evidence), by=BREAKPOINT_RULE)
