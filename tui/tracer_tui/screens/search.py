"""Matches across all runs."""

from collections.abc import Iterable
from typing import ClassVar

from tracer.analysis.detail import detail
from tracer.errors import TracerError
from tracer.store.search import Hit, pattern, search
from tracer_tui.figures import run_name
from tracer_tui.keys import Keys, bindings, key
from tracer_tui.library import Library
from tracer_tui.line import GAP, Line, Piece, cell
from tracer_tui.screens.run import RunScreen
from tracer_tui.screens.view import Hint, View
from tracer_tui.widgets.pane import Rows

SEARCH_HINT = 'Words, an ID or a request id, in every run. "Quotes" keep words together.'
_MOST = 500


class SearchScreen(View):
    OVERLAY = True
    KEYS: ClassVar[Keys] = {
        "Search": [key("enter", "open", "Open the run at the match"), key("/", "search", "Search again")]
    }
    BINDINGS: ClassVar = bindings(KEYS)

    def __init__(self, library: Library, query: str) -> None:
        super().__init__(library)
        self.rows = Rows("Matches", self._lines, self._moved)
        self.panes = [self.rows, self.detail]
        self.hits: list[Hit] = []
        self._query = query

    def on_mount(self) -> None:
        self._search(self._query)

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        return [([Piece("Search", "strong"), GAP, Piece(self._query, "accent")], [Piece("all runs", "quiet")])]

    def hints(self) -> Iterable[Hint]:
        return [("Enter", "open"), ("/", "search again"), ("Tab", "pane"), ("Esc", "back")]

    async def action_open(self) -> None:
        if self.hits:
            hit = self.hits[self.rows.cursor]
            await self.app.push_screen(RunScreen(self.library, hit.run_id, hit.step, pattern(self._query)))

    async def action_search(self) -> None:
        await self.ask("Search", self._search, SEARCH_HINT, self._query)

    def _search(self, query: str) -> None:
        self._query = query
        self._show([], "Searching… New steps are indexed first.")
        self.later("search", lambda: self._found(query), lambda found: self._show(*found))

    def _found(self, query: str) -> tuple[list[Hit], str]:
        """The matches, and what to say if there are none."""
        try:
            return search(self.library.store, query, _MOST), "Nothing matches."
        except TracerError as error:
            return [], str(error)

    def _show(self, hits: list[Hit], empty: str) -> None:
        self.hits, self.rows.empty = hits, empty
        self.rows.corner, self.detail.heading = [], [Piece("Detail", "title")]
        self.detail.show(tuple)
        self.rows.place(0, len(hits))
        self.rows.select(0)
        self.shrink_to(self.rows)
        self.top.refresh()

    def _moved(self, index: int) -> None:
        hit = self.hits[index]
        of = f"the first {_MOST}" if len(self.hits) == _MOST else len(self.hits)
        self.rows.corner = [Piece(f"{index + 1} of {of}", "quiet")]
        self.detail.heading = [Piece(f"{hit.run} · step {hit.step}", "title")]
        self.detail.show(lambda: detail(self.library.store.load(hit.run_id), hit.step), pattern(self._query))

    def _lines(self, start: int, stop: int, width: int) -> list[Line]:
        names = min(width // 4, max(len(hit.run) for hit in self.hits))
        wanted, lines = pattern(self._query), []
        for hit in self.hits[start:stop]:
            line = [*cell(run_name(hit.run, names), names), GAP, *cell(hit.kind, 8, "key")]
            place = 0
            for match in wanted.finditer(hit.snippet):
                line += [Piece(hit.snippet[place : match.start()], "quiet"), Piece(match[0], "strong warning")]
                place = match.end()
            lines.append([*line, Piece(hit.snippet[place:], "quiet")])
        return lines
