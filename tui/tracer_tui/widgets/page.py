"""A pane of sections."""

import re
from collections.abc import Callable, Iterable

from tracer.analysis.detail_text import Section
from tracer_tui.line import Line, Piece, fit
from tracer_tui.widgets.document import Document
from tracer_tui.widgets.pane import Pane

Sections = Callable[[], Iterable[Section]]
_SCREENS_AHEAD = 4


class Page(Pane):
    """Asks for its sections when it is drawn, so steps that a held key flies past cost nothing."""

    def __init__(self, title: str, id: str | None = None) -> None:
        super().__init__(title, id)
        self.sections: Sections = tuple
        self._highlight: re.Pattern[str] | None = None
        self._document: Document | None = None
        self._seeking = False

    def show(self, sections: Sections, highlight: re.Pattern[str] | None = None, *, stay: bool = False) -> None:
        """Starts at the highlight or at the top, unless it is to `stay` where it is."""
        self.sections, self._highlight, self._document = sections, highlight, None
        if not stay:
            self.top, self._seeking = 0, highlight is not None
        self.refresh()

    def renew(self) -> None:
        """Ask for the sections again, and stay in place."""
        self.show(self.sections, self._highlight, stay=True)

    @property
    def document(self) -> Document:
        width = self.size.width - 3
        if self._document is None or self._document.width != max(width, 12):
            self._document = Document(self.sections, width, self._highlight)
        return self._document

    def total(self) -> int:
        self.document.reach(self.top + self.room * _SCREENS_AHEAD)
        return self.document.length()

    def move(self, lines: int) -> None:
        self.scroll_by(lines)

    def to_end(self, direction: int) -> None:
        self.scroll_by(self.document.reach(None) if direction > 0 else -self.top)

    def body(self, width: int) -> list[Line]:
        if self._seeking:
            self._seeking = False
            if (line := self.document.first_match()) and line >= self.room - 1:
                self.top = line - self.room // 3
        self.top = max(0, min(self.top, self.document.reach(self.top + self.room) - self.room))
        return [fit([Piece(" "), *line], width) for line in self.document.lines(self.top, self.top + self.room)]
