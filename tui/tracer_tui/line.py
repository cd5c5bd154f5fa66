"""A line of the screen. All text reaches the terminal through `fit`, which makes it printable."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from tracer.text import printable


class Piece(NamedTuple):
    text: str
    ink: str = ""
    action: str | None = None
    """What a click on it does."""


Line = list[Piece]
GAP = Piece("  ")


def shown(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\t", "    ").replace("\n", " ")


def width_of(line: Iterable[Piece]) -> int:
    return sum(cell_len(shown(piece.text)) for piece in line)


def fit(left: Iterable[Piece], width: int, right: Iterable[Piece] = (), fill: Piece = Piece(" ")) -> Line:  # noqa: B008
    """Exactly `width` cells. `left` is cut short to make room for `right`."""
    tail = list(right)
    if tail:
        tail = fit(tail, min(width_of(tail), width))
    room = width - width_of(tail)
    pieces = [piece for piece in left if piece.text]
    line = []
    for count, piece in enumerate(pieces, 1):
        text = shown(piece.text)
        size = cell_len(text)
        if size > room or (size == room and count < len(pieces)):
            text, size = (set_cell_size(text, room - 1) + "…", room) if room > 0 else ("", 0)
        line.append(Piece(text, piece.ink, piece.action))
        room -= size
        if room <= 0:
            break
    return [*line, Piece(fill.text * room, fill.ink), *tail]


def cell(text: str, width: int, ink: str = "", *, right: bool = False, action: str | None = None) -> Line:
    piece = Piece(text, ink, action)
    return fit([], width, [piece]) if right else fit([piece], width)


def joined(pieces: Iterable[Piece], separator: str = " · ") -> Line:
    return [each for piece in pieces for each in (Piece(separator, "faint"), piece)][1:]


def inked(line: Line, ink: str) -> Line:
    """With an ink beneath the pieces' own."""
    return [Piece(piece.text, f"{ink} {piece.ink}", piece.action) for piece in line]
