"""The answers to the stepper's questions about a run. Opening one reads no more than its first screen."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from tracer.analysis.detail import detail, heading, value_of
from tracer.analysis.detail_sources import leads
from tracer.analysis.ledger import ledger
from tracer.analysis.provenance import Provenance
from tracer.analysis.timeline import STATUS_GLYPHS, Outline, attempts_section, folds
from tracer.errors import TracerError
from tracer.model import Call, Finding, Json, Row, Run, Turn
from tracer.notebook.shapes import chart_json, facts_of, finding_json, row_json, section_json
from tracer.store.search import find
from tracer.text import one_line, printable

PAGE_SIZE = 64
LONG_RUN = 5000
"""Steps. The chart of a longer run waits until it is asked for."""
_MOST_FINDINGS = 50
_STRIDE = 200
"""How many steps one answer may read to trace values, so that the next question never waits long."""
_QUESTIONS = ("rows", "detail", "trace", "steps", "search", "chart", "value", "news")
_STATUS_TONES = {"running": "source", "complete": "good", "incomplete": "warning", "failed": "error"}
LISTS: dict[str, Callable[[Row], bool]] = {
    "turns": lambda row: row.kind == "turn",
    "calls": lambda row: row.kind == "call",
    "decisions": lambda row: row.kind == "decision",
    "errors": lambda row: row.failed,
}


class Inspector:
    def __init__(self, run: Run, reload: Callable[[], Run] | None = None) -> None:
        """`reload` gives the run as it stands now, if it can still grow."""
        self._reload = reload
        self._traced = 0
        self._lists: dict[str, list[int]] = {}
        self._take(run)

    def answer(self, question: str, *values: Any) -> Any:
        if question not in _QUESTIONS:
            raise TracerError(f"The stepper cannot ask for {question!r}.")
        return getattr(self, question)(*values)

    @property
    def first_step(self) -> int:
        """Where it went wrong, or else where it began."""
        fault = next((finding.step for finding in self.run.findings if finding.is_fault), None)
        return fault if fault is not None else self.run.steps.seek(0, kinds=("message", "turn")) or 0

    def overview(self, around: int = 0) -> Json:
        run, page = self.run, around // PAGE_SIZE
        listed = sorted(self._findings, key=lambda finding: not finding.is_fault)[:_MOST_FINDINGS]
        return {
            "name": one_line(run.name),
            "status": f"{STATUS_GLYPHS[run.status]} {run.status}",
            "tone": _STATUS_TONES[run.status],
            "facts": facts_of(run),
            "length": len(run.steps),
            "is_long": len(run.steps) > LONG_RUN,
            "can_follow": self._reload is not None,
            "version": self._version,
            "findings": list(map(finding_json, listed)),
            "more_findings": len(self._findings) - len(listed),
            "page_size": PAGE_SIZE,
            "first_rows": {str(page): self.rows(page)},
        }

    def rows(self, page: int) -> list[Json]:
        return [
            row_json(row, self._by_step.get(row.step, ()), self._outline.fold(row.step) is not None)
            for row in self.run.steps.rows(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)
        ]

    def detail(self, index: int, *, trace: bool = True) -> Json:
        """`traced` is false while the sources of the step's values are still to come: see `trace`."""
        step = self.run.steps[index]
        has_values = isinstance(step, Call | Turn)
        traced = not has_values or (trace and index < self._traced + _STRIDE and self.trace(index))
        origins = self._provenance.origins(step) if has_values and traced else []
        findings = self._by_step.get(index, ())
        sections = detail(self.run, step, findings=findings, origins=origins)
        if (fold := self._outline.fold(index)) and index == fold.finding.step:
            sections.insert(1, attempts_section(self.run, fold))
        sources = leads(step, origins, findings)
        return {
            "step": index,
            "heading": one_line(heading(step)),
            "place": f"turn {step.turn} · step {index}",
            "sections": [section_json(section, sources) for section in sections],
            "sources": [{**lead._asdict(), "value": lead.value and printable(lead.value)} for lead in sources],
            "traced": traced,
        }

    def trace(self, index: int) -> bool:
        """Read on toward a step, and say whether its values can now be traced."""
        stop = min(index + 1, self._traced + _STRIDE)
        for step in self.run.steps[self._traced : stop]:
            self._provenance.feed(step)
            self._traced += 1
        return self._traced > index

    def steps(self, name: str) -> list[int]:
        if name == "findings":
            return sorted({finding.step for finding in self._findings if finding.is_fault})
        if not self._lists:
            rows = self.run.steps.rows(0, len(self.run.steps))
            self._lists = {each: [row.step for row in rows if holds(row)] for each, holds in LISTS.items()}
        return self._lists[name]

    def search(self, text: str) -> list[int]:
        return list(find(self.run, text))

    def chart(self) -> Json:
        return chart_json(ledger(self.run).turns)

    def value(self, index: int) -> str:
        return printable(value_of(self.run.steps[index]))

    def news(self, version: str) -> Json | None:
        """A new overview, if the run is no longer as the asker knows it."""
        if self._reload is not None:
            self._take(self._reload())
        return None if version == self._version else self.overview(max(0, len(self.run.steps) - 1))

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance()

    def _take(self, run: Run) -> None:
        self.run = run
        self._findings = [finding for finding in run.findings if not finding.dismissed]
        self._by_step: dict[int, list[Finding]] = {}
        for finding in self._findings:
            self._by_step.setdefault(finding.step, []).append(finding)
        self._outline = Outline(len(run.steps), folds(self._findings))
        self._lists = {}
        self._version = f"{len(run.steps)} {len(self._findings)} {run.status}"
