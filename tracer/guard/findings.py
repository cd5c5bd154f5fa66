"""Which of the rules' findings bear on the turn that is being judged."""

from collections.abc import Sequence

from tracer.model import Call, Finding, Step, Turn
from tracer.rules import Checker, Settings


class Findings:
    def __init__(self, settings: Settings) -> None:
        self.checker = Checker(settings)
        self._steps: Sequence[Step] = ()
        self._turn_step = 0
        self._own_ids: set[str] = set()
        self._known: set[str] = set()
        self._current: dict[str, Finding] = {}
        self._next: dict[str, Finding] = {}
        self._crashes: list[Finding] = []

    def feed(self, step: Step) -> None:
        self._steps = step.siblings
        if isinstance(step, Turn):
            self._turn_step, self._current, self._next, self._own_ids = step.index, self._next, {}, set()
        elif isinstance(step, Call):
            self._own_ids.add(step.id)
        news = {finding.key for finding in self.checker.feed(step)}
        is_answer = step.kind in ("turn", "call") and not step.context
        for key, finding in self.checker.take_changes().items():
            if finding is None:
                self._current.pop(key, None)
                self._next.pop(key, None)
            elif finding.rule == "rule-crash":
                self._crashes.append(finding)
            elif is_answer and (key in news or (isinstance(step, Call) and finding.calls[-1:] == [step.id])):
                self._current[key] = finding
            elif key in news and not (key in self._known and self._steps[finding.step].kind == "call"):
                self._next[key] = finding
            self._known.add(key)

    def against(self, call: Call | None) -> list[Finding]:
        """Those that count against a call or, without one, against the turn's words."""
        return self._crashes + [each for each in self._current.values() if self._is_against(each, call)]

    def worth_a_stop(self, call: Call | None, *, first: bool) -> list[Finding]:
        """For a breakpoint. What was found in results stops the turn that follows, whatever that does."""
        late = [each for each in self._current.values() if self._own_ids.isdisjoint(each.calls)] if first else []
        return self.against(call) or late

    def _is_against(self, finding: Finding, call: Call | None) -> bool:
        if call is None:
            return finding.step == self._turn_step
        if not self._own_ids.isdisjoint(finding.calls):
            return call.id in finding.calls
        # It came with a result. If it blames a call, that is too late to stop, but the same call again is not.
        blamed = self._steps[finding.step]
        return not isinstance(blamed, Call) or (blamed.name, blamed.arguments) == (call.name, call.arguments)
