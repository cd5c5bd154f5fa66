"""Finding personal data in text, and the stand-ins that replace it."""

import re
import secrets
import string
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from tracer.errors import TracerError

EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}")
PHONE = re.compile(
    r"""(?=[+(\d])(?<![\w.+/#-])(?:
        \+[1-9](?!\d*\.\d+(?![\d.]))(?:[ .-]?\(?\d\)?){7,14}   # international, but not a signed decimal
      | (?:1[ .-])?(?:\(\d{3}\)[ -]?\d{3}[ .-]|\d{3}-\d{3}-|\d{3}\.\d{3}\.|\d{3}[ ]\d{3}[ -])\d{4}
      | \(?0[1-9]\d{0,3}\)?[ ]\d{3,4}[ -]?\d{3,4}              # national, with a trunk zero
      | 0[1-9](?:[ .]\d\d){4}
    )(?![\w]|[.-]\d)""",
    re.VERBOSE,
)
_LABELLED_PHONE = re.compile(r"(?i)(?:phone|mobile|\btel\b|\bfax\b)[\w ]{0,12}?[\\\"':= ]{1,8}(\d(?:[ .-]?\d){6,14})\b")
_DIGITS = re.compile(r"(?<![\w.])\d{7,15}(?!\w)")
_TELLING_DIGITS = 9
"""The end of a phone number that is the same in its national and international forms."""
_ID_PREFIX = re.compile(r"[A-Za-z]{1,8}[-_#]?")
# A tool's result is often JSON inside a string, where escapes hide letters and the edges of words.
_ESCAPED_LETTERS = re.compile(r"\\u(?!00[0-7]|d[89a-f])([0-9a-f]{4})", re.IGNORECASE)
_ESCAPED_EDGES = re.compile(r"\\(?:[nrt]|u00[0-7][0-9a-fA-F])")
_CUT = re.compile(r"[^…]{1,80}(?=…)")

Span = tuple[int, int, Callable[[str], str]]


def compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise TracerError(f"{pattern!r} is not a regular expression: {error}.") from error


def without_escapes(text: str) -> str:
    """`text` with JSON's escaped line ends and punctuation blanked, so that every place stays where it was."""
    return _ESCAPED_EDGES.sub(lambda match: "\n" * len(match[0]), text) if "\\" in text else text


class StandIns:
    """Equal values get equal stand-ins and different values different ones. None can be worked back."""

    def __init__(self, patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        self.patterns = [compiled(pattern) for pattern in patterns]
        self.emails: dict[str, str] = {}
        self.phones: dict[str, str] = {}
        self.others: dict[str, str] = {}
        self._taken: set[str] = set()
        self._swapped: dict[str, str] = {}
        self._in_order: list[str] = []

    def text(self, text: str) -> str:
        plain = _ESCAPED_LETTERS.sub(lambda match: chr(int(match[1], 16)), text) if "\\u" in text else text
        pieces, done = [], 0
        for start, stop, swap in sorted(self._spans(plain), key=lambda span: (span[0], -span[1])):
            if stop > done:
                # What an overlapping match leaves over is swapped too.
                original = plain[max(start, done) : stop]
                self._swapped[original] = (swap if start >= done else self.scrambled)(original)
                pieces += [plain[done:start], self._swapped[original]]
                done = stop
        if not pieces:
            return text
        swapped = "".join(pieces) + plain[done:]
        return re.sub(r"[^\0-\x7f]", lambda match: f"\\u{ord(match[0]):04x}", swapped) if text.isascii() else swapped

    def shortened(self, text: str) -> str:
        """For a name or a finding, where a value may have been cut off by an ellipsis."""
        if len(self._in_order) != len(self._swapped):
            self._in_order = sorted(self._swapped)

        def drop_cut_value(match: re.Match[str]) -> str:
            for start in range(len(match[0]) - 2):
                piece = match[0][start:]
                place = bisect_left(self._in_order, piece)
                if (
                    place < len(self._in_order)
                    and self._in_order[place].startswith(piece)
                    and piece not in self._swapped
                ):
                    return match[0][:start]
            return match[0]

        return self.text(_CUT.sub(drop_cut_value, text) if "…" in text else text)

    def scrambled(self, value: str, pattern: re.Pattern[str] | None = None) -> str:
        """Random letters and digits in the value's shape. An ID keeps the prefix that its pattern spells out."""
        if value not in self.others:
            prefix = _ID_PREFIX.match(value)
            kept = prefix[0] if prefix and pattern and re.search(r"\d", value[prefix.end() :]) else ""
            for attempt in range(200):
                longer = str(attempt) * (attempt > 50)  # a short value has few shapes to go round
                rest = _scramble(value[len(kept) :]) + longer
                of_a_kind = (
                    pattern and pattern.pattern.removeprefix(r"\b").startswith(kept) and pattern.fullmatch(kept + rest)
                )
                stand_in = kept + rest if of_a_kind else _scramble(kept) + rest
                if stand_in != value and stand_in not in self._taken and stand_in not in self.others:
                    break
            self.others[value] = stand_in
            self._taken.add(stand_in)
        return self.others[value]

    def _spans(self, text: str) -> Iterator[Span]:
        view = without_escapes(text)
        if "@" in view or "%40" in view:
            yield from ((*match.span(), self._email) for match in EMAIL.finditer(view))
        yield from ((*match.span(), self._phone) for match in PHONE.finditer(view))
        yield from ((*match.span(1), self._phone) for match in _LABELLED_PHONE.finditer(view))
        if self.phones:
            known = (match for match in _DIGITS.finditer(view) if match[0][-_TELLING_DIGITS:] in self.phones)
            yield from ((*match.span(), self._phone) for match in known)
        for pattern in self.patterns:
            swap = partial(self.scrambled, pattern=pattern)
            spans = [match.span() for match in pattern.finditer(view) if match[0]]
            if view is not text:  # a backslash is not always an escape: C:\Users\nancy
                ends = {stop for _, stop in spans}
                spans += [match.span() for match in pattern.finditer(text) if match[0] and match.end() not in ends]
            yield from ((start, stop, swap) for start, stop in spans)

    def _email(self, address: str) -> str:
        stand_in = self.emails.setdefault(
            address.lower().replace("%40", "@"), f"person{len(self.emails) + 1}@example.com"
        )
        return stand_in if "@" in address else stand_in.replace("@", "%40")

    def _phone(self, number: str) -> str:
        """The punctuation and the country stay, so the forms of one number remain forms of one number."""
        digits = re.sub(r"\D", "", number)
        telling = digits[-_TELLING_DIGITS:]
        stand_in = self.phones.setdefault(telling, str(555_550_100 + len(self.phones))[-len(telling) :])
        new = iter(digits[: -len(telling)] + stand_in)
        return re.sub(r"\d", lambda _: next(new), number)


def _scramble(text: str) -> str:
    is_hex = re.fullmatch(r"[0-9a-fA-F-]+", text) and re.search(r"\d", text)
    letters = "abcdef" if is_hex else string.ascii_lowercase

    def another(character: str) -> str:
        if character.isdigit():
            return secrets.choice("123456789")
        if not character.isalpha():
            return character
        return secrets.choice(letters.upper() if character.isupper() else letters)

    return "".join(map(another, text))
