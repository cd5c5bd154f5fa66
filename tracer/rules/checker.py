"""Feeding a run's steps to the rules and keeping what they find."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

from tracer.model import STEP_TYPES, Finding, Run, Status, Step
from tracer.rules.base import Rule
from tracer.rules.settings import Settings


class Index(Protocol):
    def feed(self, step: Step) -> None: ...


IndexT = TypeVar("IndexT", bound=Index)


class Checker:
    """Checks one run. Feed it every step in order, then call `finish`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._findings: dict[str, Finding] = {}
        self._unsaved: dict[str, Finding | None] = {}
        self._touched: dict[str, Finding] = {}
        self._last: Step | None = None
        self._indexes: dict[Callable[[], Index], Index] = {}
        rules = [rule(self) for rule in settings.rules]
        self._hooks: dict[str, list[tuple[Rule, Callable[[Any], None]]]] = {
            event: [
                (rule, getattr(rule, hook))
                for rule in rules
                if getattr(type(rule), hook := f"on_{event}") is not getattr(Rule, hook)
            ]
            for event in (*STEP_TYPES, "end")
        }

    @property
    def findings(self) -> list[Finding]:
        return sorted(self._findings.values(), key=lambda finding: (finding.step, finding.rule, finding.key))

    def shared(self, kind: Callable[[], IndexT]) -> IndexT:
        """An index that several rules stand on. Ask for it in `__init__`; it sees each step before the rules do."""
        if kind not in self._indexes:
            self._indexes[kind] = kind()
        return cast(IndexT, self._indexes[kind])

    def feed(self, step: Step) -> list[Finding]:
        """Returns the findings that this step opened or revised."""
        self._last = step
        for index in self._indexes.values():
            index.feed(step)
        return self._tell(step.kind, step)

    def finish(self, status: Status) -> list[Finding]:
        return self._tell("end", status)

    def take_changes(self) -> dict[str, Finding | None]:
        """Findings by key that changed since the last call; `None` for one that was withdrawn."""
        changes, self._unsaved = self._unsaved, {}
        return changes

    def put(self, finding: Finding) -> None:
        key = finding.key
        self._findings[key] = self._unsaved[key] = self._touched[key] = finding

    def withdraw(self, finding: Finding) -> None:
        self._findings.pop(finding.key, None)
        self._touched.pop(finding.key, None)
        self._unsaved[finding.key] = None

    def _tell(self, event: str, subject: Step | Status) -> list[Finding]:
        self._touched.clear()
        for rule, hook in self._hooks[event]:
            try:
                hook(subject)
            except Exception as error:
                self._retire(rule, error)
        return list(self._touched.values())

    def _retire(self, rule: Rule, error: Exception) -> None:
        """A rule that crashed must not pass for a rule that found nothing."""
        self._hooks = {event: [h for h in hooks if h[0] is not rule] for event, hooks in self._hooks.items()}
        self.put(
            Finding(
                rule="rule-crash",
                severity="error",
                step=self._last.index if self._last else 0,
                turn=self._last.turn if self._last else 0,
                value=rule.name,
                message=f"The rule {rule.name} raised {error!r} and did not check the rest of this run.",
                fix="Report it to the rule's author, or ignore the rule in [tool.tracer].",
            )
        )


def check(run: Run, settings: Settings) -> list[Finding]:
    checker = Checker(settings)
    for step in run.steps:
        checker.feed(step)
    if run.status != "running":
        checker.finish(run.status)
    return checker.findings
