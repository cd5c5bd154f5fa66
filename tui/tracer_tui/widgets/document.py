"""Sections laid out as lines, only as far as someone has scrolled. So a huge result costs one screenful."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from rich.cells import cell_len

from tracer.analysis.detail_text import Mark, Section
from tracer.analysis.timeline import SEVERITY_GLYPHS
from tracer.errors import TracerError
from tracer_tui.line import Line, Piece, shown
from tracer_tui.widgets.syntax import syntax_marks

# What a wrapped line hangs under: an indent, a bullet, or the first of two columns.
_LEAD = re.compile(r"Fix: | *(?:[-·*+] |\d+\. |\S+(?: \S+){0,3} {2,})?")
_LONGEST_MATCH = 200


class _Block:
    def __init__(self, section: Section) -> None:
        self.section = section
        self._marks = list(section.marks)
        self._more = syntax_marks(section.text, section.language) if section.language else iter(())

    def marks(self, start: int, end: int) -> Iterator[Mark]:
        while (not self._marks or self._marks[-1].end < end) and (mark := next(self._more, None)):
            self._marks.append(mark)
        for place in range(bisect_right(self._marks, start, key=lambda mark: mark.end), len(self._marks)):
            if self._marks[place].start >= end:
                return
            yield self._marks[place]


class _Span(NamedTuple):
    block: _Block
    start: int
    end: int
    indent: int


class Document:
    def __init__(
        self, sections: Callable[[], Iterable[Section]], width: int, highlight: re.Pattern[str] | None
    ) -> None:
        self.width, self._highlight = max(width, 12), highlight
        self._lines: list[_Span | Line] = []
        self._more = self._lay_out(sections)
        self._whole = False

    def reach(self, count: int | None) -> int:
        """Lay out that many lines, or all of them, and say how many there are so far."""
        wanted = None if count is None else max(0, count - len(self._lines))
        self._lines += islice(self._more, wanted)
        self._whole |= count is None or len(self._lines) < count
        return len(self._lines)

    def length(self) -> int:
        """A guess, until the end has been reached."""
        last = None if self._whole or not self._lines else self._lines[-1]
        left = len(last.block.section.text) - last.end if isinstance(last, _Span) else 0
        return len(self._lines) + left // self.width

    def first_match(self, most_blocks: int = 20) -> int | None:
        """The line of the highlight's first match in the first few sections."""
        if self._highlight is None:
            return None
        block, match, index = None, None, 0
        while index < self.reach(index + 1) and most_blocks:
            span = self._lines[index]
            if isinstance(span, _Span):
                if span.block is not block:
                    block, most_blocks = span.block, most_blocks - 1
                    match = self._highlight.search(block.section.text)
                if match and match.start() < span.end:
                    return index
            index += 1
        return None

    def lines(self, start: int, stop: int) -> list[Line]:
        self.reach(stop)
        return [self._draw(line) if isinstance(line, _Span) else line for line in self._lines[start:stop]]

    def _lay_out(self, sections: Callable[[], Iterable[Section]]) -> Iterator[_Span | Line]:
        try:
            for count, section in enumerate(sections()):
                if count:
                    yield []
                if section.tone:
                    yield [Piece(f"{SEVERITY_GLYPHS[section.tone]} {section.title}", f"strong {section.tone}")]
                elif section.title:
                    yield [Piece(section.title, "strong")]
                block = _Block(section)
                for place in wrap(section.text, self.width - (2 if section.tone else 0)):
                    yield _Span(block, *place)
        except TracerError as error:  # sections may be read from a run that has just been deleted
            yield [Piece(str(error), "error")]

    def _draw(self, span: _Span) -> Line:
        block, start, end, indent = span
        text, tone = block.section.text, block.section.tone
        marks = list(block.marks(start, end))
        if self._highlight:
            found = self._highlight.finditer(text, max(0, start - _LONGEST_MATCH), end + _LONGEST_MATCH)
            marks = [*(Mark(*match.span(), "match") for match in found), *marks]
        edges = {start, end, *(edge for mark in marks for edge in mark[:2] if start < edge < end)}
        line = [Piece("│ ", tone) if tone else Piece(""), Piece(" " * indent)]
        for left, right in pairwise(sorted(edges)):
            mark = next((mark for mark in marks if mark.start <= left < mark.end), None)
            action = None if mark is None or mark.step is None else f"jump({mark.step})"
            line.append(Piece(text[left:right], mark.kind if mark else "", action))
        return line


def wrap(text: str, width: int) -> Iterator[tuple[int, int, int]]:
    """The start, end and indent of each line. Never looks further ahead than one line."""
    start, indent, fresh = 0, 0, True
    while start < len(text):
        room = width - indent
        chunk, newline, _ = text[start : start + room + 2].partition("\n")
        after = start + len(chunk) + 1
        if newline:
            chunk = chunk.removesuffix("\r")
        fits = min(len(chunk), room) if chunk.isascii() and chunk.isprintable() else _fitting(chunk, room)
        if fits == len(chunk) and (newline or after > len(text)):
            yield start, start + fits, indent
            start, indent, fresh = after, 0, True
            continue
        space = chunk.rfind(" ", room // 2, fits + 1)
        yield start, start + (fits if space < 0 else space), indent
        start += fits if space < 0 else space + 1
        if fresh and (lead := _LEAD.match(chunk)):
            indent, fresh = min(lead.end(), width // 3), False


def _fitting(chunk: str, room: int) -> int:
    for count, character in enumerate(chunk):
        room -= _cells(character)
        if room < 0:
            return max(count, 1)
    return len(chunk)


@lru_cache(maxsize=8192)
def _cells(character: str) -> int:
    # This selector has no width, but widens the character before it.
    return 1 if character == "\ufe0f" else cell_len(shown(character))
