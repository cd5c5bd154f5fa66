"""What every full screen shares: a band on top, panes that the moving keys act on, and a line of hints."""

import contextlib
import sqlite3
import textwrap
from collections.abc import Callable, Iterable, Iterator
from inspect import isawaitable
from typing import TYPE_CHECKING, ClassVar, TypeVar, cast

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widget import Widget

from tracer.errors import TracerError
from tracer_tui.background import in_thread
from tracer_tui.keys import GENERAL, MOVING, Keys, bindings
from tracer_tui.library import Library
from tracer_tui.line import Line, Piece, width_of
from tracer_tui.widgets.page import Page
from tracer_tui.widgets.pane import Band, Pane, Rows

if TYPE_CHECKING:
    from tracer_tui.app import TracerApp

T = TypeVar("T")
_MESSAGE_LINES = 4
_LEAST_LIST_HEIGHT = 8
Hint = tuple[str, str]
"""A key as help spells it, and a word for what it does."""


class View(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar = bindings(MOVING | GENERAL)
    KEYS: ClassVar[Keys] = {}
    """The screen's own."""
    OVERLAY: ClassVar = False
    """Whether `q` closes the screen, and not the app."""

    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library
        self.top = Band(self.banner, "top")
        self.key_bar = Band(self._key_line, "keys")
        self.detail = Page("Detail", "detail")
        self.panes: list[Pane] = []
        self._message = Piece("")
        self._covered = False

    @property
    def tracer(self) -> "TracerApp":
        return cast("TracerApp", self.app)

    @property
    def pane(self) -> Pane:
        return next((pane for pane in self.panes if pane.active), self.panes[0])

    @property
    def side(self) -> Widget:
        return self.query_one("#side")

    def shrink_to(self, rows: Rows, holder: Widget | None = None) -> None:
        """A short list leaves its room to the pane below it."""
        (holder or self.side).styles.max_height = max(rows.count + rows.head_lines + 1, _LEAST_LIST_HEIGHT)

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        raise NotImplementedError

    def hints(self) -> Iterable[Hint]:
        """The keys that matter most just now, best first."""
        raise NotImplementedError

    def body(self) -> ComposeResult:
        side = Widget(*(pane for pane in self.panes if pane is not self.detail), id="side")
        yield Widget(side, self.detail, id="panes")

    def reload(self) -> None:
        """The database may have changed."""

    def held_changed(self) -> None:
        self.key_bar.refresh()

    def commands(self, typed: str) -> Iterable[Binding]:
        """What the palette offers besides the keys."""
        return ()

    def compose(self) -> ComposeResult:
        self.pane.active = True
        yield self.top
        yield from self.body()
        yield self.key_bar

    def on_screen_suspend(self) -> None:
        self._covered = True

    def on_screen_resume(self) -> None:
        if self._covered:
            with self.reporting():
                self.reload()

    def on_pane_touched(self, event: Pane.Touched) -> None:
        self.activate(event.pane)

    def activate(self, chosen: Pane) -> None:
        for pane in self.panes:
            pane.active = pane is chosen
            pane.refresh()
        self.key_bar.refresh()

    def say(self, text: str, ink: str = "") -> None:
        """Shown in place of the hints, until the next key."""
        if text != self._message.text:
            self._message = Piece(text, ink)
            self.key_bar.styles.height = len(self._message_lines(self.app.size.width - 2)) or 1
            self.key_bar.refresh()

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except (TracerError, OSError, sqlite3.Error) as error:
            self.say(str(error), "warning")

    def later(self, group: str, work: Callable[[], T], then: Callable[[T], object]) -> None:
        """Do `work` in a thread. Newer work of the same group takes its place."""

        async def run() -> None:
            with self.reporting():
                then(await in_thread(work))

        self.run_worker(run, group=group, exclusive=True)  # type: ignore[arg-type]

    async def ask(
        self, label: str, then: Callable[[str], object], hint: str, value: str = "", secret: bool = False
    ) -> None:
        from tracer_tui.screens.overlays import Prompt

        async def answered(text: str | None) -> None:
            with self.reporting():
                if text is not None and isawaitable(outcome := then(text)):
                    await outcome

        await self.app.push_screen(Prompt(label, hint, value, secret), answered)

    def all_keys(self) -> Keys:
        return {**self.KEYS, **MOVING, **GENERAL}

    def action_move(self, lines: int) -> None:
        self.pane.move(lines)

    def action_page(self, direction: int) -> None:
        self.pane.move(direction * max(1, self.pane.room - 1))

    def action_end(self, direction: int) -> None:
        self.pane.to_end(direction)

    def action_peek(self, direction: int) -> None:
        self.detail.move(direction * max(1, self.detail.room // 2))

    def action_pane(self, direction: int) -> None:
        shown = [pane for pane in self.panes if pane.display]
        self.activate(shown[(shown.index(self.pane) + direction) % len(shown)])

    async def action_back(self) -> None:
        if len(self.app.screen_stack) > 1:
            self.app.pop_screen()

    def action_leave(self) -> None:
        if self.OVERLAY:
            self.app.pop_screen()
        else:
            self.app.exit()

    async def action_help(self) -> None:
        from tracer_tui.screens.help import HelpScreen

        await self.app.push_screen(HelpScreen(self.library, self.all_keys()))

    async def action_palette(self) -> None:
        from tracer_tui.screens.overlays import Palette

        async def chosen(action: str | None) -> None:
            if action:
                await self.app.run_action(action, self)

        keys = [binding for group in self.all_keys().values() for binding in group if binding.action != "palette"]
        await self.app.push_screen(Palette(keys, self.commands), chosen)

    def _message_lines(self, width: int) -> list[str]:
        return textwrap.wrap(self._message.text, max(width, 1), max_lines=_MESSAGE_LINES, placeholder="…")

    def _key_line(self, width: int) -> list[tuple[Line, Line]]:
        if self._message.text:
            return [([Piece(line, self._message.ink)], []) for line in self._message_lines(width)]
        actions = {
            name: binding.action
            for group in self.all_keys().values()
            for binding in group
            for name in str(binding.key_display).split()
        }

        def hint(name: str, word: str, ink: str = "quiet") -> Line:
            action = actions.get(name.split()[0])
            return [Piece(name, "strong accent", action), Piece(f" {word}", ink, action)]

        right = hint("?", "help")
        if self.tracer.held and "Held call" not in self.KEYS:
            right = [*hint("p", "a call is held", "match"), Piece("  "), *right]
        left: Line = []
        for name, word in self.hints():
            if width_of([*left, *hint(name, word), *right]) + 3 <= width:
                left += [*hint(name, word), Piece("  ")]
        return [(left, right)]
