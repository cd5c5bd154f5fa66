"""Feeding a run's steps to the rules and keeping what they find."""

from collections.abc import Callable, Iterable, Set
from typing import Any, Protocol, TypeVar, cast

from tracer.analysis.watcher import EVENTS, Watcher, hooks_of
from tracer.model import STEP_TYPES, Finding, Run, Status, Step
from tracer.rules.base import Rule
from tracer.rules.settings import Settings

CRASH = "rule-crash"


class Index(Protocol):
    def feed(self, step: Step) -> None: ...


IndexT = TypeVar("IndexT", bound=Index)
_Hook = Callable[[Any], None]


class Checker:
    """Checks one run. Feed it every step in order, then call `finish`."""

    def __init__(
        self,
        settings: Settings,
        earlier: Run | None = None,
        *,
        rules: list[type[Rule]] | None = None,
        is_followed: bool = True,
    ) -> None:
        """`rules` are by default all those of the settings."""
        self.settings = settings
        self.is_followed = is_followed
        """Its findings may be read before `finish`, so running totals in them must be kept up."""
        self.earlier = earlier
        """The run before this one with the same name, if it is to be compared."""
        self._findings: dict[str, Finding] = {}
        self._unsaved: dict[str, Finding | None] = {}
        self._touched: dict[str, Finding] = {}
        self._last: Step | None = None
        self._indexes: dict[Callable[[], Index], Index] = {}
        self._users: dict[Callable[[], Index], list[str]] = {}
        self._starting = ""
        self._retired: set[str] = set()
        self._hooks: dict[str, list[_Hook]] = {event: [] for event in EVENTS}
        self._index_hooks: set[_Hook] = set()
        self._serves: dict[_Hook, list[str]] = {}
        """The rules that cannot go on without each hook."""
        for rule_type in settings.rules if rules is None else rules:
            self._start(rule_type)

    @property
    def findings(self) -> list[Finding]:
        return in_order(self._findings.values())

    def shared(self, kind: Callable[[], IndexT]) -> IndexT:
        """An index that several rules stand on. Ask for it in `__init__`; it sees each step before the rules do."""
        if kind not in self._indexes:
            index = self._indexes[kind] = kind()
            hooks = hooks_of(index) if isinstance(index, Watcher) else dict.fromkeys(STEP_TYPES, index.feed)
            for event, hook in hooks.items():
                self._hooks[event].insert(sum(each in self._index_hooks for each in self._hooks[event]), hook)
                self._index_hooks.add(hook)
                self._serves[hook] = self._users.setdefault(kind, [])
        self._users.setdefault(kind, []).append(self._starting)
        return cast(IndexT, self._indexes[kind])

    def users_of(self, kind: Callable[[], Index]) -> list[str]:
        """The rules that share an index."""
        return self._users.get(kind, [])

    def feed(self, step: Step) -> list[Finding]:
        """Returns the findings that this step opened or revised."""
        return self.feed_all((step,))

    def feed_all(self, steps: Iterable[Step]) -> list[Finding]:
        self._touched.clear()
        hooks = self._hooks
        for step in steps:
            self._last = step
            self._tell(hooks[step.kind], step)
        return list(self._touched.values())

    def finish(self, status: Status) -> list[Finding]:
        self._touched.clear()
        self._tell(self._hooks["end"], status)
        return list(self._touched.values())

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
            for event, hook in hooks_of(rule).items():
                self._hooks[event].append(hook)
                self._serves[hook] = [rule.name]
        self._starting = ""

    def _tell(self, hooks: list[_Hook], subject: Step | Status) -> None:
        for hook in hooks:
            try:
                hook(subject)
            except Exception as error:
                for name in self._serves[hook]:
                    self._retire(name, error)
                self._tell([each for each in hooks[hooks.index(hook) + 1 :] if each in self._serves], subject)
                return

    def _retire(self, name: str, error: Exception) -> None:
        """A rule that crashed must not pass for a rule that found nothing."""
        if name in self._retired:
            return
        self._retired.add(name)
        self._serves = {hook: names for hook, names in self._serves.items() if not self._retired.issuperset(names)}
        for kind in [kind for kind, names in self._users.items() if self._retired.issuperset(names)]:
            del self._indexes[kind], self._users[kind]  # it is fed no more, so a later rule needs a new one
        for event, hooks in self._hooks.items():
            self._hooks[event] = [hook for hook in hooks if hook in self._serves]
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


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.step, finding.rule, finding.key))


class Checks:
    """Checks whole runs. With `advance`, a run is checked as it is built, while its steps are in the CPU's cache."""

    def __init__(self, settings: Settings, rules: list[type[Rule]] | None = None) -> None:
        self._settings, self._rules = settings, rules
        self._begun: dict[int, tuple[Run, Checker, int]] = {}

    def advance(self, run: Run, earlier: Run | None = None) -> Checker:
        if id(run) in self._begun:
            _, checker, fed = self._begun[id(run)]
        else:
            checker, fed = Checker(self._settings, earlier, rules=self._rules, is_followed=run.status == "running"), 0
        # A side run, such as for a title or a summary, is not the agent's own work.
        checker.feed_all(() if run.side else run.steps[fed:] if fed else run.steps)
        self._begun[id(run)] = run, checker, len(run.steps)
        return checker

    def findings(self, run: Run, earlier: Run | None = None) -> list[Finding]:
        if run.side:
            self._begun.pop(id(run), None)
            return []
        checker = self.advance(run, earlier)
        del self._begun[id(run)]
        if run.status != "running":
            checker.finish(run.status)
        return checker.findings

    def renew(self, run: Run, earlier: Run | None = None, dismissed: Set[str] = frozenset()) -> Run:
        """Replace a run's findings. Those that it had dismissed, or whose keys are in `dismissed`, stay so."""
        dismissed = dismissed | {finding.key for finding in run.findings if finding.dismissed}
        run.findings = self.findings(run, earlier)
        for finding in run.findings:
            finding.dismissed = finding.key in dismissed
        return run


def check(run: Run, settings: Settings, earlier: Run | None = None) -> list[Finding]:
    return Checks(settings).findings(run, earlier)
