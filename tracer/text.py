"""Making untrusted text safe and short enough to show."""

import re
from collections.abc import Collection, Sequence
from unicodedata import east_asian_width

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey or choke on: escapes, bidi overrides, lone surrogates."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 120) -> str:
    """The start of `text` as one printable line. The cost does not depend on the text's length."""
    head = text[: width * 3]
    line = " ".join(head.split())[: width + 1]
    line = line if line.isprintable() else printable(line)
    return line if len(line) <= width and len(head) == len(text) else line[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def dollars(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"${value:,.2f}" if value >= 1 else f"${value:.4f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "unknown"
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[str] = ()) -> str:
    """Aligned columns; those named in `right` are right-aligned. The cells must be printable already."""
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True))
        columns = zip(header, cells, gaps, strict=True)
        return "  ".join(gap + cell if name in right else cell + gap for name, cell, gap in columns).rstrip()

    return "\n".join(map(line, [header, *rows]))


def storable(text: str) -> str:
    """Text that can be encoded: a lone surrogate becomes its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _width(text: str) -> int:
    """In a terminal's cells."""
    return len(text) if text.isascii() else sum(1 + (east_asian_width(each) in "WF") for each in text)
