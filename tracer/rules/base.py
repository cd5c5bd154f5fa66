"""What a rule is."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from tracer.analysis.watcher import Watcher
from tracer.model import Evidence, Finding, Severity, Step

if TYPE_CHECKING:
    from tracer.rules.checker import Checker


class Rule(Watcher):
    """One instance watches one run. A subclass's docstring is its manual page.

    A rule overrides the `on_` methods that it needs. It may look back through `step.siblings`, never ahead.
    """

    name: ClassVar[str]
    severity: ClassVar[Severity] = "warning"
    defaults: ClassVar[dict[str, Any]] = {}
    """The rule's options. A user's value must be of the same type as the default."""

    def __init__(self, checker: "Checker") -> None:
        self.checker = checker
        self.options = {**self.defaults, **checker.settings.options.get(self.name, {})}
        self._groups: dict[Hashable, Finding] = {}

    def report(
        self,
        step: Step,
        message: str,
        fix: str,
        *,
        calls: Iterable[str] = (),
        value: str | None = None,
        evidence: Iterable[Evidence] = (),
        severity: Severity | None = None,
        group: Hashable = None,
    ) -> Finding:
        """With a `group`, a later report of the same group only adds its calls to the first."""
        if first := self._groups.get(group):
            first.calls.extend(calls)
            self.revised(first)
            return first
        finding = Finding(
            rule=self.name,
            severity=severity or self.severity,
            step=step.index,
            turn=step.turn,
            message=message,
            fix=fix,
            calls=list(calls),
            value=value,
            evidence=list(evidence),
        )
        if group is not None:
            self._groups[group] = finding
        self.checker.put(finding)
        return finding

    def revised(self, finding: Finding, *, quietly: bool = False) -> None:
        """Call after changing a finding in place. Its `step` and `value` must stay as they were.

        A quiet revision, such as of a running total, is saved but sets off no breakpoint or policy.
        """
        self.checker.put(finding, quietly=quietly)

    def withdraw(self, finding: Finding) -> None:
        self.checker.withdraw(finding)
