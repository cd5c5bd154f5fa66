"""The keys of the screen below, and what the glyphs mean."""

from collections.abc import Iterable

from textual.app import ComposeResult

from tracer.analysis.timeline import LEGEND
from tracer_tui.keys import Keys, described
from tracer_tui.library import Library
from tracer_tui.line import GAP, Line, Piece, cell, fit
from tracer_tui.screens.view import Hint, View
from tracer_tui.widgets.pane import Pane

_COLUMN = 38


class _Columns(Pane):
    def __init__(self, groups: dict[str, list[tuple[str, str]]]) -> None:
        super().__init__("Keys")
        self._groups = groups

    def _lines(self) -> list[Line]:
        count = max(1, min(3, (self.size.width - 2) // _COLUMN))
        width = min(_COLUMN + 10, (self.size.width - 2) // count)
        columns: list[list[Line]] = [[] for _ in range(count)]
        for title, rows in self._groups.items():
            keys = max(len(names) for names, _ in rows)
            lines = [[*cell(names, keys, "accent"), GAP, Piece(text)] for names, text in rows]
            min(columns, key=len).extend([[Piece(title, "strong")], *lines, []])
        return [
            [piece for column in columns for piece in fit(column[y] if y < len(column) else [], width)]
            for y in range(max(map(len, columns)) - 1)
        ]

    def total(self) -> int:
        return len(self._lines())

    def body(self, width: int) -> list[Line]:
        return [fit([Piece(" "), *line], width) for line in self._lines()[self.top : self.top + self.room]]

    def move(self, lines: int) -> None:
        self.scroll_by(lines)

    def to_end(self, direction: int) -> None:
        self.scroll_by(direction * self.total())


class HelpScreen(View):
    OVERLAY = True

    def __init__(self, library: Library, keys: Keys) -> None:
        super().__init__(library)
        groups = {title: list(described(group)) for title, group in keys.items()}
        self.panes = [_Columns({**groups, "Glyphs": list(LEGEND.items())})]

    def body(self) -> ComposeResult:
        yield from self.panes

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        advice = "Open a run and press ] until you see what went wrong. Then m writes a test."
        return [([Piece("Help", "strong")], []), ([Piece(advice, "quiet")], [])]

    def hints(self) -> Iterable[Hint]:
        return [("Esc", "close"), ("j k", "scroll")]

    async def action_help(self) -> None:
        await self.action_back()
