"""The widgets that all screens are made of."""

from collections.abc import Callable

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from tracer.errors import TracerError
from tracer_tui.line import Line, Piece, fit, inked
from tracer_tui.theme import style

_WHEEL_LINES = 3


class Canvas(Widget):
    """Draws the lines that `frame` gives, and runs the action of a piece that is clicked."""

    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self.drawn: list[Line] = []

    def frame(self, width: int, height: int) -> list[Line]:
        """Lines that have been through `fit`."""
        raise NotImplementedError

    def render_lines(self, crop: Region) -> list[Strip]:
        try:
            self.drawn = self.frame(*self.size)
        except TracerError as error:  # a run can be deleted between two polls
            self.drawn = [fit([Piece(str(error), "warning")], self.size.width)]
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        theme, width = self.app.theme, self.size.width
        line = self.drawn[y] if y < len(self.drawn) else [Piece(" " * width)]
        return Strip([Segment(piece.text, style(theme, piece.ink)) for piece in line if piece.text], width)

    async def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        x, y = offset
        for piece in self.drawn[y] if y < len(self.drawn) else ():
            x -= cell_len(piece.text)
            if x < 0 and piece.action:
                await self.app.run_action(piece.action, self.screen)
                return
            if x < 0:
                break
        await self.clicked(offset.x, y, event.chain)

    async def clicked(self, x: int, y: int, count: int) -> None: ...


class Band(Canvas):
    """Lines across the top or the bottom of a screen, each with a left and a right part."""

    def __init__(self, draw: Callable[[int], list[tuple[Line, Line]]], id: str) -> None:
        super().__init__(id)
        self._draw = draw

    def frame(self, width: int, height: int) -> list[Line]:
        space = Piece(" ")
        parts = self._draw(width - 2)
        return [
            inked(fit([space, *left], width, [space, *right, space] if right else [space]), "band")
            for left, right in parts
        ]


class Pane(Canvas):
    """A titled window onto more lines than fit."""

    class Touched(Message):
        def __init__(self, pane: "Pane") -> None:
            super().__init__()
            self.pane = pane

    def __init__(self, title: str, id: str | None = None) -> None:
        super().__init__(id)
        self.heading: Line = [Piece(title, "title")]
        self.corner: Line = []
        self.active = False
        self.top = 0
        self.head_lines = 1

    @property
    def room(self) -> int:
        return max(1, self.size.height - self.head_lines)

    def total(self) -> int:
        raise NotImplementedError

    def body(self, width: int) -> list[Line]:
        """The lines from `top` on, fitted to the width."""
        raise NotImplementedError

    def move(self, lines: int) -> None:
        raise NotImplementedError

    def to_end(self, direction: int) -> None:
        raise NotImplementedError

    def scroll_by(self, lines: int) -> None:
        self.top = max(0, min(self.top + lines, self.total() - self.room))
        self.refresh()

    def head(self, width: int) -> list[Line]:
        title = "strong accent" if self.active else "quiet"
        heading = [piece._replace(ink=piece.ink.replace("title", title)) for piece in self.heading]
        corner = [Piece(" "), *self.corner, Piece(" ─", "faint")] if self.corner else []
        return [fit([Piece("─ ", "faint"), *heading, Piece(" ")], width, corner, Piece("─", "faint"))]

    def frame(self, width: int, height: int) -> list[Line]:
        lines = self.body(width - 1)
        total, room = self.total(), self.room
        thumb = range(0)
        if total > room:
            length = max(1, room * room // total)
            start = min(room - length, -(-self.top * (room - length) // (total - room)))
            thumb = range(start, start + length)
        bar = [[*line, Piece("▐" if y in thumb else " ", "faint")] for y, line in enumerate(lines)]
        return [*self.head(width), *bar]

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.prevent_default().stop()
        self.scroll_by(_WHEEL_LINES)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.prevent_default().stop()
        self.scroll_by(-_WHEEL_LINES)

    async def clicked(self, x: int, y: int, count: int) -> None:
        if not self.active:
            self.post_message(self.Touched(self))
        y -= self.head_lines
        if y >= 0 and x == self.size.width - 1:
            self.scroll_by(y * (self.total() - self.room) // max(1, self.room - 1) - self.top)
        elif y >= 0:
            await self.line_clicked(self.top + y, count)

    async def line_clicked(self, line: int, count: int) -> None: ...


class Rows(Pane):
    """A list with a cursor. `draw(start, stop, width)` gives the rows in view; `moved` hears of the user's moves."""

    def __init__(
        self,
        title: str,
        draw: Callable[[int, int, int], list[Line]],
        moved: Callable[[int], object] = lambda _: None,
        *,
        columns: Callable[[int], Line] | None = None,
        id: str | None = None,
    ) -> None:
        super().__init__(title, id)
        self._draw, self._moved, self._columns = draw, moved, columns
        self.head_lines = 2 if columns else 1
        self.count = self.cursor = 0
        self.empty = ""
        self._reveal = True

    def total(self) -> int:
        return self.count

    def place(self, cursor: int, count: int | None = None, *, reveal: bool = True) -> None:
        """Set the cursor without telling anyone."""
        self.count = self.count if count is None else count
        self.cursor = max(0, min(cursor, self.count - 1))
        self._reveal |= reveal
        self.refresh()

    def select(self, cursor: int) -> None:
        self.place(cursor)
        if self.count:
            self._moved(self.cursor)

    def move(self, lines: int) -> None:
        self.select(self.cursor + lines)

    def to_end(self, direction: int) -> None:
        self.select(self.count if direction > 0 else 0)

    def on_resize(self) -> None:
        self.place(self.cursor)

    def head(self, width: int) -> list[Line]:
        columns = [fit([Piece(" "), *self._columns(width - 2)], width)] if self._columns else []
        return [*super().head(width), *columns]

    def body(self, width: int) -> list[Line]:
        room = self.room
        if self._reveal:
            self._reveal = False
            margin = min(2, (room - 1) // 2)
            if not self.top - 1 <= self.cursor <= self.top + room:
                self.top = self.cursor - room // 2
            self.top = max(min(self.top, self.cursor - margin), self.cursor + margin + 1 - room)
        self.top = max(0, min(self.top, self.count - room))
        if not self.count:
            return [fit([Piece(f" {self.empty}", "quiet")], width)]
        lines = []
        for index, row in enumerate(self._draw(self.top, min(self.top + room, self.count), width - 1), self.top):
            if index == self.cursor:
                line = fit([Piece("▌", "accent" if self.active else "quiet"), *row], width)
                lines.append(inked(line, "cursor" if self.active else "resting"))
            else:
                lines.append(fit([Piece(" "), *row], width))
        return lines

    async def line_clicked(self, line: int, count: int) -> None:
        if count > 1:
            await self.app.run_action("open", self.screen)
        elif line < self.count:
            self.select(line)
