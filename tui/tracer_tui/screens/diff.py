"""Two runs side by side."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from tracer.analysis.detail_text import Section, Writer, changed_lines
from tracer.analysis.diff import MARKS, Diff, Pair, diff
from tracer.errors import TracerError
from tracer.model import Row, Run, Step
from tracer_tui import figures
from tracer_tui.keys import Keys, bindings, both_ways, key
from tracer_tui.library import Library
from tracer_tui.line import GAP, Line, Piece, fit
from tracer_tui.screens.run import RunScreen
from tracer_tui.screens.view import Hint, View
from tracer_tui.widgets.pane import Rows
from tracer_tui.widgets.timeline import step_line

_INKS = {"same": "faint", "changed": "strong warning", "removed": "strong removed", "added": "strong added"}


class DiffScreen(View):
    OVERLAY = True
    KEYS: ClassVar[Keys] = {
        "Compare": [
            *both_ways("]", "[", "difference({})", "difference"),
            key("enter,a", "open", "Open the step in run A"),
            key("b", "open('b')", "Open the step in run B"),
        ]
    }
    BINDINGS: ClassVar = bindings(KEYS)

    def __init__(self, library: Library, a: str, b: str) -> None:
        super().__init__(library)
        self._a, self._b = library.store.load(a), library.store.load(b)
        self._diff: Diff | None = None
        self.rows = Rows("Steps", self._lines, self._moved, columns=self._head)
        self.rows.empty = "Comparing…"
        self.detail.heading = [Piece("Differences", "title")]
        self.panes = [self.rows, self.detail]

    def on_mount(self) -> None:
        self.later("diff", lambda: diff(self._a, self._b), self._show)

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        def side(letter: str, run: Run) -> tuple[Line, Line]:
            counts = [piece._replace(action=None) for piece in figures.finding_counts(run)]
            left = [Piece(f"{letter} ", "strong accent"), Piece(run.name, "strong"), GAP, figures.status(run.status)]
            return [*left, GAP, *counts], figures.totals(run) if width >= 130 else []

        return [side("A", self._a), side("B", self._b)]

    def hints(self) -> Iterable[Hint]:
        return [("]", "next difference"), ("a", "open in A"), ("b", "open in B"), ("Tab", "pane"), ("Esc", "back")]

    def action_difference(self, direction: int) -> None:
        pairs = self._diff.rows if self._diff else []
        places = range(self.rows.cursor + direction, len(pairs) if direction > 0 else -1, direction)
        found = next((place for place in places if pairs[place].state != "same"), None)
        if found is None:
            raise TracerError(f"There is no {'later' if direction > 0 else 'earlier'} difference.")
        self.rows.select(found)

    async def action_open(self, side: str = "a") -> None:
        if self._diff and self._diff.rows:
            pair = self._diff.rows[self.rows.cursor]
            in_b = pair.a is None or (side == "b" and pair.b is not None)
            run, step = (self._b, pair.b) if in_b else (self._a, pair.a)
            await self.app.push_screen(RunScreen(self.library, run.id, (step or pair.step).index))

    def _show(self, found: Diff) -> None:
        self._diff, self.rows.empty = found, "Neither run has a step."
        self.rows.corner = [Piece(found.departure, "quiet")]
        self.rows.place(0, len(found.rows))
        self.shrink_to(self.rows)
        self.rows.select(found.first or 0)

    def _moved(self, index: int) -> None:
        if found := self._diff:
            self.detail.show(lambda: _sections(found, found.rows[index]))

    def _head(self, width: int) -> Line:
        return _halves([Piece(" A", "quiet")], Piece(" "), [Piece(" B", "quiet")], width)

    def _lines(self, start: int, stop: int, width: int) -> list[Line]:
        def side(step: Step | None, same: bool) -> Line:
            line = [] if step is None else step_line(Row.of(step), named=step.kind != "result")
            return [Piece(" "), *(piece._replace(ink="quiet") if same else piece for piece in line)]

        def line(pair: Pair) -> Line:
            same, mark = pair.state == "same", Piece(MARKS[pair.state].strip() or "│", _INKS[pair.state])
            return _halves(side(pair.a, same), mark, side(pair.b, same), width)

        return list(map(line, self._diff.rows[start:stop])) if self._diff else []


def _halves(left: Line, middle: Piece, right: Line, width: int) -> Line:
    half = (width - 2) // 2
    return [*fit(left, half), Piece(" "), middle, *fit(right, width - 2 - half)]


def _sections(found: Diff, pair: Pair) -> Iterator[Section]:
    if pair.state != "same":
        title = {"changed": "This step: - is A, + is B", "removed": "Only in A", "added": "Only in B"}[pair.state]
        yield changed_lines(title, pair.lines())
    writer = Writer()
    for change in found.changes:
        writer.line(change.topic.ljust(10), "quiet").add(change.text)
        for line in change.lines:
            writer.line(" " * 10 + line, "added" if line.startswith("+") else "removed")
    yield (writer if found.changes else writer.add("Setup and outcome are the same.")).section("From A to B")
