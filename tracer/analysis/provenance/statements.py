"""The identifiers and amounts that an answer states."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from tracer.analysis.patterns import Phrases, lazy

_CODE_BLOCK = lazy(r"```.*?(?:```|$)", re.DOTALL)
_FROM_A_DIGIT = lazy(r"[0-9][^ ]*")
_WORD_WITH_DIGIT = lazy(
    r"(?<![\w#./@$€£,:%=&\\-])#?(?=[A-Za-z_-]{0,40}\d)[A-Za-z0-9][\w-]{3,80}(?![\w/@-]|[.,:]\w)", re.ASCII
)
_AMOUNT = lazy(r"[$€£] ?(\d+(?:,\d{3})*(?:\.\d\d?)?)(?![\d,.]*\d)(?! ?(?:[kKMB]|[mb]illion|trillion|thousand)\b)")
_CURRENCY = Phrases("USD|EUR|GBP|dollars|euros")
_NAMED_AMOUNT = lazy(
    rf"(?:(?<=USD |EUR |GBP )|(?<![\w.,$€£])(?=[\d,.]+ (?:{_CURRENCY.pattern})\b))"
    r"(\d+(?:,\d{3})*\.\d\d)(?!\d)"
)
_NOT_AN_ID = lazy(r"[\d-]*\d\d?-\d\d?(?:T\d*)?|\d+-?[a-z][a-z-]*|\d+[A-Z]{1,3}|\d{1,4}(?:-\d{1,4})?|[A-Za-z_-]+\d\d?")
_LABEL = lazy(
    r"(?<![a-z])(?:ids?|number|reference|ref|code|confirmation|tracking|order|ticket|reservation|booking|invoice|case|commit"
    r"|transaction|flight|refund|job)\b(?:\W{0,6}(?:is|was|are))?[\s:#*`'\"\\]{0,8}$",
    re.IGNORECASE,
)


class Statement(NamedTuple):
    text: str
    start: int
    amount: float | None
    labelled: bool
    """The words before it call it an identifier."""


def statements(text: str) -> Iterator[Statement]:
    prose = _CODE_BLOCK.sub(lambda block: " " * len(block[0]), text) if "```" in text else text
    for found in _words_with_digits(prose):
        word, start = found[0].rstrip("-_"), found.start()
        if len(word) > 16 or not _NOT_AN_ID.fullmatch(word):
            yield Statement(word, start, None, bool(_LABEL.search(prose, max(0, start - 40), start)))
    named = _NAMED_AMOUNT.finditer(prose) if _CURRENCY.occur_in(prose) else ()
    for found in chain(_AMOUNT.finditer(prose), named):
        yield Statement(found[0], found.start(), float(found[1].replace(",", "")), False)


def _words_with_digits(prose: str) -> Iterator[re.Match[str]]:
    """The pattern is slow, so it is tried only between the spaces around a digit."""
    done = 0
    for rest in _FROM_A_DIGIT.finditer(prose):
        start, done = prose.rfind(" ", done, rest.start()) + 1, rest.end()
        yield from _WORD_WITH_DIGIT.finditer(prose, start, done)
