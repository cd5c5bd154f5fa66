"""A run's steps as rows."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator
from itertools import groupby

from tracer.analysis.detail_run import first_fault
from tracer.analysis.timeline import FOLD_GLYPH, SEVERITY_GLYPHS, Fold, Outline, by_step, depth, folds, glyph, label
from tracer.model import Call, Row, Run
from tracer.text import duration, plural
from tracer_tui.figures import short
from tracer_tui.line import Line, Piece, fit
from tracer_tui.widgets.pane import Rows

_INKS = {"turn": "accent", "call": "key", "message": "strong", "notice": "warning"}
_VERDICT_INKS = {"allow": "value", "deny": "error", "ask": "warning", "modify": "warning"}
_NEIGHBOURS = 32
"""How far beyond the view to look for the rest of a group of parallel calls."""
_BAR = 6
_ONLY_CALLS = re.compile(r"\d+ calls?")
_HEAVY_TOKENS = 8000


def step_line(row: Row, *, named: bool = True, bracket: str = " ") -> Line:
    """The glyph, label and summary of a step."""
    ink = _VERDICT_INKS[str(row.label)] if row.kind == "decision" else _INKS.get(row.kind, "quiet")
    ink = "error" if row.failed else "quiet" if row.context else ink
    wordless = row.kind == "turn" and _ONLY_CALLS.fullmatch(row.summary)
    summary = "error" if row.failed else "quiet" if row.context or wordless or row.kind in ("result", "setup") else ""
    lead = [Piece(f" {bracket}", "quiet")] if depth(row) else []
    return [*lead, Piece(f"{glyph(row)} {f'{label(row)} ' * named}", ink), Piece(row.summary, summary)]


class Timeline(Rows):
    """`step` is the current step, which for a shut fold is the step of its finding."""

    def __init__(self, run: Run, stepped: Callable[[int], object]) -> None:
        super().__init__("Timeline", self._lines, lambda line: stepped(self._step_at(line)), id="timeline")
        self.empty = "Nothing has been recorded yet."
        self.step = 0
        self.breakpoints: set[int] = set()
        self.matches: Collection[int] = ()
        self.sub_agents: dict[str, Run] = {}
        """By the id of the call that started each."""
        self._toggled: set[int] = set()
        self.load(run)

    def load(self, run: Run) -> None:
        self.run = run
        self.findings = by_step(run.findings)
        self.faults = sorted(finding.step for finding in run.findings if finding.is_fault)
        """The step of each error and warning."""
        self._folds = folds(run.findings)
        self._refold()
        self.show(self.step, reveal=False)

    def show(self, step: int, *, reveal: bool = True) -> None:
        """Opens the fold that hides the step."""
        self.step = max(0, min(step, len(self.run.steps) - 1))
        if (fold := self.outline.shut_fold(self.step)) and self.step != fold.finding.step:
            self.toggle(fold)
        self.corner = [Piece(f"step {self.step:,} of {max(0, len(self.run.steps) - 1):,}", "quiet")]
        self.place(self.outline.line_of(self.step), reveal=reveal)

    def sub_agent(self, index: int) -> Run | None:
        """The one that a step started."""
        step = self.run.steps[index] if self.sub_agents and self.count else None
        return self.sub_agents.get(step.id) if isinstance(step, Call) else None

    def toggle(self, fold: Fold) -> None:
        self._toggled ^= {fold.first}
        self._refold()

    def _refold(self) -> None:
        opened = self._toggled ^ {fold.first for fold in self._folds if fold.is_loose}
        self.outline = Outline(len(self.run.steps), self._folds, opened)
        self.count = self.outline.length

    def _step_at(self, line: int) -> int:
        step = self.outline.step_at(line)
        fold = self.outline.shut_fold(step)
        return fold.finding.step if fold else step

    def _lines(self, start: int, stop: int, width: int) -> list[Line]:
        steps = [self.outline.step_at(line) for line in range(start, stop)]
        rows: dict[int, Row] = {}
        for _, stretch in groupby(enumerate(steps), lambda pair: pair[1] - pair[0]):
            shown = [step for _, step in stretch]
            found = self.run.steps.rows(shown[0] - _NEIGHBOURS, shown[-1] + _NEIGHBOURS)
            rows.update((row.step, row) for row in found)
        return [self._line(rows[step], rows, width) for step in steps if step in rows]

    def _line(self, row: Row, rows: dict[int, Row], width: int) -> Line:
        shut, fold = self.outline.shut_fold(row.step), self.outline.fold(row.step)
        step = shut.finding.step if shut else row.step
        finding = next((each for each in self.findings.get(step, ()) if not each.dismissed), None)
        group = list(_beside(row, rows))
        if shut:
            head = f"  {FOLD_GLYPH} {label(row)} ×{len(shut.finding.calls)} "
            left = [Piece(head, "key"), Piece(f"▸ {plural(shut.last - shut.first + 1, 'step')} folded", "quiet")]
        else:
            bracket = " "
            if row.kind == "call" and len(group) > 1:
                bracket = "┌" if row is group[0] else "└" if row is group[-1] else "├"
            left = step_line(row, named=row.kind != "result" or len(group) > 1, bracket=bracket)
        if finding and (finding.is_fault or width > 90):
            right = [Piece(f" {SEVERITY_GLYPHS[finding.severity]} {finding.rule}", finding.severity)]
            span = range(shut.first, shut.last + 1) if shut else (step,)
            faults = bisect_right(self.faults, span[-1]) - bisect_left(self.faults, span[0])
            right += [Piece(f" +{faults - 1}", "quiet")] if faults > 1 else []
        else:
            right = [Piece(f" {SEVERITY_GLYPHS['note']}", "note")] if finding else []
            right += self._figures(row, group)
        mark = Piece("■", "error") if step in self.breakpoints else Piece("┊" if fold and not shut else " ", "warning")
        number = f"{step:>{max(2, len(str(len(self.run.steps) - 1)))}}"
        gutter = [Piece(number, "match" if step in self.matches else "quiet"), mark]
        return fit([*gutter, *left], width, [*right, Piece(" ")])

    def _figures(self, row: Row, group: list[Row]) -> Line:
        if row.kind in ("result", "setup", "message"):
            ink = "warning" if row.tokens >= _HEAVY_TOKENS else "quiet"
            return [Piece(f" ~{short(row.tokens)} tok", ink)] if row.tokens >= 500 else []
        line = []
        if row.kind == "call" and (child := self.sub_agent(row.step)):
            line.append(Piece(" ↳ sub-agent", "accent"))
            if fault := first_fault(child):
                line.append(Piece(f" {SEVERITY_GLYPHS[fault.severity]} {fault.rule}", fault.severity))
        if row.duration_ms is None:
            return line
        if row.kind == "call" and len(group) > 1:
            share = row.duration_ms / (max(each.duration_ms or 0 for each in group) or 1)
            whole, half = divmod(max(1, round(share * _BAR * 2)), 2)
            line.append(Piece(f" {'━' * whole + '╸' * half:<{_BAR}}", "key"))
        return [*line, Piece(f" {duration(row.duration_ms):>6}", "quiet")]


def _beside(row: Row, rows: dict[int, Row]) -> Iterator[Row]:
    """The unbroken stretch of calls, or of results, that the row stands in."""
    if row.kind not in ("call", "result"):
        return
    step = row.step
    while step - 1 in rows and rows[step - 1].kind == row.kind:
        step -= 1
    while step in rows and rows[step].kind == row.kind:
        yield rows[step]
        step += 1
