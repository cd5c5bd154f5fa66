"""Feeding a run's steps to the rules and keeping what they find."""

from collections.abc import Callable, Set
from functools import cache
from typing import Any, Protocol, TypeVar, cast

from tracer.model import STEP_TYPES, Finding, Run, Status, Step
from tracer.rules.base import Rule
from tracer.rules.settings import Settings

CRASH = "rule-crash"


class Index(Protocol):
    def feed(self, step: Step) -> None: ...


IndexT = TypeVar("IndexT", bound=Index)


class Checker:
    """Checks one run. Feed it every step in order, then call `finish`."""

    def __init__(self, settings: Settings, earlier: Run | None = None) -> None:
        self.settings = settings
        self.earlier = earlier
        """The run before this one with the same name, if it is to be compared."""
        self._findings: dict[str, Finding] = {}
        self._unsaved: dict[str, Finding | None] = {}
        self._touched: dict[str, Finding] = {}
        self._last: Step | None = None
        self._indexes: dict[Callable[[], Index], Index] = {}
        self._users: dict[Callable[[], Index], list[str]] = {}
        self._starting = ""
        self._hooks: dict[str, list[tuple[str, Callable[[Any], None]]]] = {event: [] for event in (*STEP_TYPES, "end")}
        for rule_type in settings.rules:
            self._start(rule_type)

    @property
    def findings(self) -> list[Finding]:
        return sorted(self._findings.values(), key=lambda finding: (finding.step, finding.rule, finding.key))

    def shared(self, kind: Callable[[], IndexT]) -> IndexT:
        """An index that several rules stand on. Ask for it in `__init__`; it sees each step before the rules do."""
        if kind not in self._indexes:
            self._indexes[kind] = kind()
        self._users.setdefault(kind, []).append(self._starting)
        return cast(IndexT, self._indexes[kind])

    def feed(self, step: Step) -> list[Finding]:
        """Returns the findings that this step opened or revised."""
        self._last = step
        self._touched.clear()
        for kind, index in self._indexes.items():
            try:
                index.feed(step)
            except Exception as error:
                self._indexes = {key: each for key, each in self._indexes.items() if each is not index}
                for name in self._users[kind]:
                    self._retire(name, error)
        return self._tell(step.kind, step)

    def finish(self, status: Status) -> list[Finding]:
        self._touched.clear()
        return self._tell("end", status)

    def take_changes(self) -> dict[str, Finding | None]:
        """Findings by key that changed since the last call; `None` for one that was withdrawn."""
        changes, self._unsaved = self._unsaved, {}
        return changes

    def put(self, finding: Finding, *, quietly: bool = False) -> None:
        key = finding.key
        self._findings[key] = self._unsaved[key] = finding
        if not quietly:
            self._touched[key] = finding

    def withdraw(self, finding: Finding) -> None:
        self._findings.pop(finding.key, None)
        self._touched.pop(finding.key, None)
        self._unsaved[finding.key] = None

    def _start(self, rule_type: type[Rule]) -> None:
        self._starting = rule_type.name
        try:
            rule = rule_type(self)
        except Exception as error:
            self._retire(rule_type.name, error)
        else:
            for event in _events(cast(Any, rule_type)):
                self._hooks[event].append((rule.name, getattr(rule, f"on_{event}")))
        self._starting = ""

    def _tell(self, event: str, subject: Step | Status) -> list[Finding]:
        for name, hook in self._hooks[event]:
            try:
                hook(subject)
            except Exception as error:
                self._retire(name, error)
        return list(self._touched.values())

    def _retire(self, name: str, error: Exception) -> None:
        """A rule that crashed must not pass for a rule that found nothing."""
        self._hooks = {event: [hook for hook in hooks if hook[0] != name] for event, hooks in self._hooks.items()}
        self.put(
            Finding(
                rule=CRASH,
                severity="error",
                step=self._last.index if self._last else 0,
                turn=self._last.turn if self._last else 0,
                value=name,
                message=f"The rule {name} raised {error!r} and did not check the rest of this run.",
                fix="Report it to the rule's author, or ignore the rule in [tool.tracer].",
            )
        )


@cache
def _events(rule_type: type[Rule]) -> list[str]:
    """Those for which the rule has a method of its own."""
    events = (*STEP_TYPES, "end")
    return [event for event in events if getattr(rule_type, f"on_{event}") is not getattr(Rule, f"on_{event}")]


def check(run: Run, settings: Settings, earlier: Run | None = None) -> list[Finding]:
    """A side run, such as for a title or a summary, is not the agent's own work, so it has no findings."""
    if run.side:
        return []
    checker = Checker(settings, earlier)
    for step in run.steps:
        checker.feed(step)
    if run.status != "running":
        checker.finish(run.status)
    return checker.findings


def recheck(run: Run, settings: Settings, earlier: Run | None = None, dismissed: Set[str] = frozenset()) -> None:
    """Replace a run's findings. Those that it had dismissed, or whose keys are in `dismissed`, stay so."""
    dismissed = dismissed | {finding.key for finding in run.findings if finding.dismissed}
    run.findings = check(run, settings, earlier)
    for finding in run.findings:
        finding.dismissed = finding.key in dismissed
