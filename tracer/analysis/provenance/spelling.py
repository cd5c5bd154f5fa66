"""One value in its many spellings: case and separators do not make it another value."""

import re
import string

from tracer.analysis.patterns import Phrases, lazy

JOINERS = b"_-.@+"
_ALNUM = (string.ascii_letters + string.digits).encode()
_OTHERS = bytes(byte for byte in range(256) if byte not in _ALNUM)
_TO_TOKENS = bytes(byte if byte in _ALNUM + JOINERS else 32 for byte in range(256)).lower()
_TO_PIECES = bytes(byte if byte in _ALNUM else 32 for byte in range(256)).lower()
# In JSON, a URL or a terminal's output, an escape would otherwise stick to the value after it.
_ESCAPES = {
    "\\": re.compile(rb"\\(?:(?:u001b|x1b)\[[\d;]*m|u[0-9a-fA-F]{4})"),
    "\x1b": re.compile(rb"\x1b\[[\d;]*m"),
    "%": re.compile(rb"%[2-5][0-9A-F]"),
}
_SPACE_ESCAPE = lazy(rb"\\[nrt]")
_FULL_WIDTH = Phrases("[\uff01-\uff5e]")
_LONG_HEX = lazy(rb"[0-9a-f]{20}")
_VERSION = lazy(rb"(?<=\d)v\d\d?\b")
_SHORT_HASH = 7
_QUICK_REACH = 20_000
_GAPS = frozenset(["", *" \t\r\n\"'`,;:=#/()]{}<>|"])


def tokens(text: str) -> list[bytes]:
    """Lower-case words, with `a_b-1` as one."""
    return _unescaped(text).translate(_TO_TOKENS).split()


def pieces(data: bytes) -> list[bytes]:
    return data.translate(_TO_PIECES).split()


def bare(value: str) -> bytes:
    """What all spellings of a value share."""
    return _unescaped(value).translate(_TO_PIECES, _OTHERS)


def stands_plainly(value: str, text: str) -> bool:
    """A quick test that is right when it says yes: the value is there as it is, between spaces or punctuation."""
    start = text.find(value, 0, _QUICK_REACH)
    end = start + len(value)
    return start >= 0 and text[start - 1 : start] in _GAPS and text[end : end + 1] in _GAPS


def locate(key: bytes, text: str, *, alone: bool = False) -> tuple[int, int] | None:
    """The first place where `text` spells the bare value `key`, and not just the start or end of a longer one.

    With `alone`, it must not be joined to anything either, as the digits in `card_1234` are.
    """
    spaced = _unescaped(text).translate(_TO_TOKENS if alone else _TO_PIECES)
    packed = spaced.translate(None, _OTHERS)
    place = packed.find(key) if key else -1
    passed = start = 0
    while place >= 0:
        start, passed = _advance(spaced, start, place - passed + 1), place + 1
        end = _advance(spaced, start, len(key) - 1)
        if _stands_apart(spaced, start - 1, end, alone):
            return start - 1, end
        place = packed.find(key, place + 1)
    return None


def _unescaped(text: str) -> bytes:
    """One byte for each character, so that offsets carry over."""
    if not text.isascii():
        text = _FULL_WIDTH.sub(lambda wide: chr(ord(wide[0]) - 0xFEE0), text)
    data = text.encode("ascii", "replace")
    for start, escapes in _ESCAPES.items():
        if start in text:
            data = escapes.sub(lambda escape: b" " * len(escape[0]), data)
    return _SPACE_ESCAPE.sub(b"  ", data) if "\\" in text else data


def _advance(data: bytes, place: int, count: int) -> int:
    """The offset just after the next `count` letters and digits."""
    while count:
        stretch = data[place : place + count]
        place += count
        count -= len(stretch.translate(None, _OTHERS))
    return place


def _stands_apart(data: bytes, start: int, end: int, alone: bool) -> bool:
    before, found, after = data[max(0, start - 1) : start], data[start:end], data[end : end + 1]
    if alone:
        return not before.strip() and not after.strip(b" .") and b" " not in found
    if before.isalnum() and not (before.isalpha() and found[:1].isdigit() and found.isdigit()):
        return False
    is_short_hash = end - start >= _SHORT_HASH and not found.isdigit() and _LONG_HEX.match(data, start)
    return not after.isalnum() or bool(_VERSION.match(data, end) or (is_short_hash and not _LONG_HEX.match(found)))
