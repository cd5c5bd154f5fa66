"""Which of the rules' findings bear on the turn that is being judged."""

from typing import cast

from tracer.model import Call, Finding, Step, Turn
from tracer.rules import Checker, Settings


class Findings:
    def __init__(self, settings: Settings) -> None:
        self._checker = Checker(settings)
        self._tools: dict[str, str] = {}
        self._turn: Turn | None = None
        self._own_ids: set[str] = set()
        self._current: dict[str, Finding] = {}
        self._next: dict[str, Finding] = {}
        self._crashes: list[Finding] = []

    def feed(self, step: Step) -> None:
        if isinstance(step, Turn):
            self._turn, self._current, self._next, self._own_ids = step, self._next, {}, set()
        elif isinstance(step, Call):
            self._tools[step.id] = step.name
            self._own_ids.add(step.id)
        news = {finding.key for finding in self._checker.feed(step)}
        is_answer = step.kind in ("turn", "call") and not step.context
        for key, finding in self._checker.take_changes().items():
            if finding is None:
                self._current.pop(key, None)
                self._next.pop(key, None)
            elif finding.rule == "rule-crash":
                self._crashes.append(finding)
            elif key in news or (isinstance(step, Call) and finding.calls[-1:] == [step.id]):
                (self._current if is_answer else self._next)[key] = finding

    def about(self, call: Call | None) -> list[Finding]:
        """Without a call, those about the turn's words."""
        return self._crashes + [each for each in self._current.values() if self._bears_on(each, call)]

    def _bears_on(self, finding: Finding, call: Call | None) -> bool:
        if call is None:
            return finding.step == cast(Turn, self._turn).index
        if not self._own_ids.isdisjoint(finding.calls):
            return call.id in finding.calls
        # Found in results, so too late for the calls that it names. A pattern of calls stops its tools from going on.
        return len(finding.calls) < 2 or any(self._tools.get(each) == call.name for each in finding.calls)
