"""The answers to the stepper's questions about a run. Opening one reads no more than its first screen."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

from tracer.analysis.detail import detail, heading, value_of
from tracer.analysis.detail_run import opening_step
from tracer.analysis.detail_sources import leads
from tracer.analysis.ledger import ledger
from tracer.analysis.provenance import Provenance
from tracer.analysis.timeline import STATUS_GLYPHS, Outline, by_step, folds
from tracer.errors import TracerError
from tracer.model import Call, Json, Row, Run, Step, Turn
from tracer.notebook.shapes import chart_json, child_json, facts_of, finding_json, row_json, section_json
from tracer.store.search import find
from tracer.text import one_line, printable

PAGE_SIZE = 64
LONG_RUN = 5000
"""Steps. The chart of a longer run waits until it is asked for."""
_MOST_FINDINGS = 50
_STRIDE = 200
"""How many steps one answer may read to trace values, so that the next question never waits long."""
_QUESTIONS = ("overview", "rows", "detail", "trace", "steps", "search", "chart", "value", "news")
_STATUS_TONES = {"running": "source", "complete": "good", "incomplete": "warning", "failed": "error"}
LISTS: dict[str, Callable[[Row], bool]] = {
    "turns": lambda row: row.kind == "turn",
    "calls": lambda row: row.kind == "call",
    "decisions": lambda row: row.kind == "decision",
    "errors": lambda row: row.failed,
}


class Inspector:
    def __init__(
        self, run: Run, children_of: Callable[[Run], Sequence[Run]], load: Callable[[str], Run] | None = None
    ) -> None:
        """`load` gives a run as it stands now, if runs can still grow."""
        self._children_of, self._load = children_of, load
        self._traced = 0
        self._lists: dict[str, list[int]] = {}
        self._inner: dict[str, Inspector] = {}
        self._take(run)

    def answer(self, path: Sequence[int], question: str, *values: Any) -> Any:
        """`path` leads down to a sub-agent, by its place among its parent's."""
        if question not in _QUESTIONS:
            raise TracerError(f"The stepper cannot ask for {question!r}.")
        return getattr(reduce(Inspector.child, path, self), question)(*values)

    def child(self, place: int) -> "Inspector":
        run = self.children[place]
        if run.id not in self._inner:
            self._inner[run.id] = Inspector(run, self._children_of, self._load)
        return self._inner[run.id]

    def overview(self, around: int | None = None) -> Json:
        run, opening = self.run, opening_step(self.run)
        page = (opening if around is None else around) // PAGE_SIZE
        listed = sorted(self._findings, key=lambda finding: not finding.is_fault)[:_MOST_FINDINGS]
        return {
            "name": one_line(run.name),
            "status": f"{STATUS_GLYPHS[run.status]} {run.status}",
            "tone": _STATUS_TONES[run.status],
            "facts": facts_of(run),
            "length": len(run.steps),
            "opening": opening,
            "children": list(map(child_json, self.children)),
            "is_long": len(run.steps) > LONG_RUN,
            "can_follow": self._load is not None,
            "version": self._version,
            "findings": list(map(finding_json, listed)),
            "more_findings": len(self._findings) - len(listed),
            "page_size": PAGE_SIZE,
            "first_rows": {str(page): self.rows(page)},
        }

    def rows(self, page: int) -> list[Json]:
        return [
            row_json(
                row,
                self._by_step.get(row.step, ()),
                in_loop=self._outline.fold(row.step) is not None,
                delegates=row.kind == "call"
                and bool(self._calls)
                and self._started(self.run.steps[row.step]) is not None,
            )
            for row in self.run.steps.rows(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)
        ]

    def detail(self, index: int, *, trace: bool = True) -> Json:
        """`traced` is false while the sources of the step's values are still to come: see `trace`."""
        step = self.run.steps[index]
        has_values = isinstance(step, Call | Turn)
        traced = not has_values or (trace and index < self._traced + _STRIDE and self.trace(index))
        origins = self._provenance.origins(step) if has_values and traced else []
        findings = self._by_step.get(index, ())
        place = self._started(step)
        child = None if place is None else self.children[place]
        sections = detail(
            self.run, step, findings=findings, origins=origins, fold=self._outline.fold(index), child=child
        )
        sources = leads(step, origins, findings)
        return {
            "step": index,
            "heading": one_line(heading(step)),
            "place": f"turn {step.turn} · step {index}",
            "sections": [section_json(section, sources) for section in sections],
            "sources": [{**lead._asdict(), "value": lead.value and printable(lead.value)} for lead in sources],
            "traced": traced,
            "child": place,
        }

    def trace(self, index: int) -> bool:
        """Read on toward a step, and say whether its values can now be traced."""
        stop = min(index + 1, self._traced + _STRIDE)
        for step in self.run.steps[self._traced : stop]:
            self._provenance.feed(step)
            self._traced += 1
        self._provenance.catch_up()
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
        if self._load is not None:
            self._take(self._load(self.run.id))
        return None if version == self._version else self.overview(max(0, len(self.run.steps) - 1))

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance()

    def _started(self, step: Step) -> int | None:
        """The place among the sub-agents of the one that this step started."""
        return self._calls.get(step.id) if isinstance(step, Call) else None

    def _take(self, run: Run) -> None:
        self.run, self.children = run, self._children_of(run)
        self._calls = {child.parent_call: place for place, child in enumerate(self.children) if child.parent_call}
        self._findings = [finding for finding in run.findings if not finding.dismissed]
        self._by_step = by_step(self._findings)
        self._outline = Outline(len(run.steps), folds(self._findings))
        self._lists = {}
        self._version = f"{len(run.steps)} {len(self._findings)} {run.status} {len(self.children)}"


def among(runs: Sequence[Run]) -> Callable[[Run], list[Run]]:
    """Finds a run's sub-agents in a list."""
    return lambda parent: [run for run in runs if run.parent == parent.id and not run.side]
