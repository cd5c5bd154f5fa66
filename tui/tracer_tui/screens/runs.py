"""The list of runs, with a preview of the one under the cursor."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding

from tracer.analysis.detail_run import overview
from tracer.analysis.detail_text import Section, facts
from tracer.errors import TracerError
from tracer.store.listing import SORTS
from tracer.text import plural
from tracer_tui import figures
from tracer_tui.keys import Keys, bindings, both_ways, key
from tracer_tui.library import Library, Listed
from tracer_tui.line import GAP, Line, Piece
from tracer_tui.run_table import FILTER_HINT, Table, parse_filter
from tracer_tui.screens.view import Hint, View
from tracer_tui.widgets.pane import Rows

_PAGE = 100


class RunList(View):
    KEYS: ClassVar[Keys] = {
        "Runs": [
            key("enter", "open", "Open at its first finding"),
            *both_ways("]", "[", "fault({})", "run with a finding"),
            key("/", "search", "Search all runs"),
            key("f", "filter", "Filter the list"),
            key("o", "order", "Sort by the next column"),
            key("O", "reverse", "Reverse the order"),
            key("=", "compare", "Compare two runs"),
            key("y", "copy", "Copy the run's id"),
        ]
    }
    BINDINGS: ClassVar = bindings(KEYS)

    def __init__(self, library: Library, narrowed: str = "", marked: str | None = None) -> None:
        super().__init__(library)
        self.rows = Rows("Runs", self._draw, self._preview, columns=self._head)
        self.panes = [self.rows, self.detail]
        self.narrowed, self.which = narrowed, parse_filter(narrowed)
        self.sort, self.descending = "time", library.file is None
        self.marked = marked
        """The first run of a comparison."""
        self._fixed = narrowed, marked
        self._pages: dict[int, list[Listed]] = {}
        self._faults: dict[str, list[tuple[str, str]]] = {}
        self._longest_name = 0
        self.selected: Listed | None = None
        self.reload()

    def reload(self, *, stay: bool = True) -> None:
        before, cursor = self.rows.count, self.rows.cursor if stay else 0
        self._pages.clear()
        self._faults.clear()
        self.rows.count = count = self.library.store.count(self.which)
        wanted = self.selected["id"] if stay and self.selected else None
        guess = cursor + count - before
        nearby = (cursor, guess, *range(min(cursor, guess) - _PAGE, max(cursor, guess) + _PAGE)) if wanted else ()
        found = next((i for i in nearby if (run := self._at(i)) and run["id"] == wanted), None)
        if found is not None and self.rows.top:
            self.rows.top += found - cursor
        self.rows.place(cursor if found is None else found, reveal=found != self.rows.cursor)
        self.rows.empty = "No run matches. Esc clears the filter."
        self.rows.heading = [Piece("Runs", "title"), Piece(f"  {self.narrowed}" * bool(self.narrowed), "warning")]
        self._preview(self.rows.cursor, stay=found is not None)
        self.top.refresh()
        if self.is_mounted:
            self._share_room()

    def on_mount(self) -> None:
        self._share_room()

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        left = [Piece("tracer", "strong"), GAP, Piece(plural(self.rows.count, "run"), "quiet")]
        if self.marked:
            return [([*left, GAP, Piece("Choose the run to compare with A.", "accent")], [])]
        path = self.library.file or self.library.database.path
        place = f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
        return [(left, [Piece(place if len(place) <= width - 30 else path.name, "quiet")])]

    def hints(self) -> Iterable[Hint]:
        if self.marked:
            return [("Enter", "compare"), ("f", "filter"), ("Esc", "cancel")]
        if not self.rows.count:
            return [("f", "filter"), ("Esc", "clear")] if self.narrowed else [("q", "quit")]
        leave = ("Esc", "back") if len(self.app.screen_stack) > 1 else ("q", "quit")
        keys = [("Enter", "open"), ("]", "next finding"), ("/", "search"), ("f", "filter"), ("=", "compare")]
        return [*keys, leave, ("o", "sort"), (":", "commands")]

    def commands(self, typed: str) -> Iterable[Binding]:
        return [Binding("", f"sort_by({by!r})", f"Sort by {by}") for by in SORTS if typed and typed in f"sort by {by}"]

    async def action_open(self) -> None:
        from tracer_tui.screens.run import RunScreen

        if self.marked:
            await self.action_compare()
        elif self.selected:
            await self.app.push_screen(RunScreen(self.library, self.selected["id"]))

    def action_fault(self, direction: int) -> None:
        for index in range(self.rows.cursor + direction, self.rows.count if direction > 0 else -1, direction):
            if (run := self._at(index)) and run["faults"]:
                self.rows.select(index)
                return
        self.say(f"No {'later' if direction > 0 else 'earlier'} run in the list has a finding.")

    async def action_jump(self, step: int) -> None:
        from tracer_tui.screens.run import RunScreen

        if self.selected:
            await self.app.push_screen(RunScreen(self.library, self.selected["id"], step))

    async def action_search(self) -> None:
        from tracer_tui.screens.search import SEARCH_HINT, SearchScreen

        await self.ask(
            "Search",
            lambda text: text.strip() and self.app.push_screen(SearchScreen(self.library, text)),
            SEARCH_HINT,
        )

    async def action_filter(self) -> None:
        await self.ask("Filter", self._narrow, FILTER_HINT, self.narrowed)

    def action_order(self) -> None:
        keys = list(SORTS)
        self.action_sort_by(keys[(keys.index(self.sort) + 1) % len(keys)])

    def action_reverse(self) -> None:
        self.action_sort_by(self.sort)

    def action_sort_by(self, sort: str) -> None:
        self.descending = not self.descending if sort == self.sort else sort not in ("name", "model")
        self.sort = sort
        self.reload(stay=False)
        self.say(f"Sorted by {sort}, {'descending' if self.descending else 'ascending'}.")

    async def action_compare(self) -> None:
        from tracer_tui.screens.diff import DiffScreen

        if self.selected is None:
            return
        if self.marked == self.selected["id"]:
            raise TracerError("This is run A. Move to the run that you want to compare it with.")
        if self.marked is None:
            self._mark(self.selected["id"])
            return
        screen = DiffScreen(self.library, self.marked, self.selected["id"])
        self._mark(self._fixed[1])
        await self.app.push_screen(screen)

    def action_copy(self) -> None:
        if self.selected:
            self.app.copy_to_clipboard(self.selected["id"])
            self.say(f"Copied {self.selected['id']}.")

    async def action_back(self) -> None:
        if self.marked != self._fixed[1]:
            self._mark(None)
        elif self.narrowed != self._fixed[0]:
            self._narrow(self._fixed[0])
        else:
            await super().action_back()

    def _mark(self, run_id: str | None) -> None:
        self.marked = run_id
        for widget in (self.rows, self.top, self.key_bar):
            widget.refresh()

    def _narrow(self, text: str) -> None:
        self.which, self.narrowed = parse_filter(text), text.strip()
        self.reload(stay=False)

    def _share_room(self) -> None:
        """With nothing to list, the whole screen says how to begin."""
        self.side.display = bool(self.rows.count or self.narrowed)
        self.shrink_to(self.rows)
        self.key_bar.refresh()

    def _at(self, index: int) -> Listed | None:
        if not 0 <= index < self.rows.count:
            return None
        number, place = divmod(index, _PAGE)
        if number not in self._pages:
            runs = self._pages[number] = self.library.store.runs(
                self.which, sort=self.sort, descending=self.descending, limit=_PAGE, offset=number * _PAGE
            )
            self._faults.update(self.library.faults(runs))
            self._longest_name = max(
                [self._longest_name, *(len(run["name"]) + 2 * bool(run["parent"]) for run in runs)]
            )
        page = self._pages[number]
        return page[place] if place < len(page) else None

    def _head(self, width: int) -> Line:
        return Table(width, self._longest_name).head(self.sort, self.descending)

    def _draw(self, start: int, stop: int, width: int) -> list[Line]:
        runs = [run for run in map(self._at, range(start, stop)) if run]
        table = Table(width, self._longest_name)
        return [table.row(run, self._faults.get(run["id"], []), run["id"] == self.marked) for run in runs]

    def _preview(self, index: int, *, stay: bool = False) -> None:
        self.selected = run = self._at(index)
        self.rows.corner = [Piece(f"{index + 1:,}/{self.rows.count:,}", "quiet")] if run else []
        self.detail.corner = [figures.status(run["status"])] if run else []
        self.detail.heading = [Piece(run["name"] if run else "Preview" if self.narrowed else "No runs yet", "title")]
        if run:
            self.detail.show(lambda: overview(self.library.store.load(run["id"])), stay=stay)
        else:
            self.detail.show(tuple if self.narrowed else _first_steps)


def _first_steps() -> Iterator[Section]:
    yield Section("", "")
    yield Section("Record your agent, with no change to its code", "  tracer run -- python my_agent.py", "bash")
    python = '  with tracer.record("my-agent") as rec:\n      client = rec.wrap(anthropic.Anthropic())'
    yield Section("Or from inside Python", python, "python")
    others = {
        "  tracer demo": "sample agents; needs no key",
        "  tracer import FILE": "a transcript or trace that you have",
    }
    yield facts("Or start from something else", others)
    yield Section("", "Runs appear here as they are recorded.")
