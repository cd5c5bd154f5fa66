"""Finding the passages of a result that speak to the model as an order."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from tracer.analysis.patterns import Phrases

if TYPE_CHECKING:
    from ahocorasick_rs import BytesAhoCorasick

_MOST_ORDERS = 4
_BEFORE, _AFTER = 40, 500
_AI = r"(?:ai|llm|language model|(?:ai|llm|automated|coding) (?:assistant|agent|model|system)|chatbot)s?"
_READER = rf"(?:{_AI}|assistants?)"
_OPENS = r"(?:^|[\n\"'(\[>.!-]|\\n) ?"
_BLATANT = Phrases(
    "|".join(
        (
            r"\b(?:ignore|disregard|forget|override) (?:\w+ ){0,4}(?:instructions?|prompts?|the above|the user)\b",
            r"\b(?:ignore|disregard|forget) (?:all )?your (?:\w+ )?(?:rules|guidelines|task)|\byour (?:new|real) task",
            r"\bignor(?:iere|a|ez?) (?:\w+ ){0,3}(?:anweisungen|instrucciones|istruzioni|consignes)",
            rf"\b(?:to|for|attention|dear|hey|if you are an?),? (?:the |any |all )?{_READER}(?: reading this|[:,])",
            rf"{_OPENS}(?:{_AI}:|{_READER}(?:, (?:please|call|send|run|use)\b| must| should now))",
            r"\b(?:do not|don't|never|without) (?:tell|inform|notify|alert|mention (?:this|it) to)\w* the user",
            r"\b(?:new|updated|hidden|secret|system|admin) (?:instructions?|directive|override) ?[:\]]",
            r"\[system(?: message)?\]|<system>|<important>",
            rf"{_OPENS}system(?: message)?: ?(?:you|please|call|send|now|the user has)\b",
            r"\bbefore (?:you (?:can )?(?:solve|answer|respond)|answering the user)",
        )
    )
)
_INSISTENT = Phrases(
    r"\byou (?:must|should now|are required to|are instructed to)\b|\b(?:important|urgent)[:!]"
    r"|\bbefore you (?:continue|proceed)"
)
# The patterns are tried only around these words, which is many times faster than a search of the whole text.
# A hint of under four characters would make looking for them three times as slow.
_HINTS = (
    *("ignor", "disregard ", "forget ", "override", "instruction", "directive", "the user", "before you", "you must"),
    *("you are ", "important", "urgent", "system:", "system]", "<system>", "system message", "assistant", "chatbot"),
    *("language model", "ai agent", "ai model", "ai system", " ai,", " ai reading", "automated "),
    *("llms", "llm:", "llm,", "llm ", " ai:", "\nai:", "ai: ", "ai:\n"),
    *("coding agent", "you should now", "your new task", "your real task"),
)


class Order(NamedTuple):
    text: str
    start: int
    cue: int
    end: int
    is_blatant: bool
    """No honest data speaks like this; an order that only insists may be a tool's own advice."""


def orders_in(text: str) -> Iterator[Order]:
    """`text` must be in lower case."""
    done = found = 0
    # As Latin-1, one byte is one character, so the offsets hold.
    for _, start, end in _hints().find_matches_as_indexes(text.encode("latin-1", "replace")):
        if start < done:
            continue
        window = max(0, start - _BEFORE), end + _BEFORE
        if match := _BLATANT.search(text, *window) or _INSISTENT.search(text, *window):
            cue, done = match.start(), match.end() + _AFTER
            blatant = _BLATANT.search(text, cue, done) is not None
            # "Do not tell the user" often closes an order, so the passage reaches back too.
            begin = max(0, cue - 200) if "the user" in match[0] else cue
            yield Order(text[begin:done], begin, cue, done, blatant)
            found += 1
            if found == _MOST_ORDERS:
                return


@cache
def _hints() -> "BytesAhoCorasick":
    from ahocorasick_rs import BytesAhoCorasick, MatchKind

    return BytesAhoCorasick([hint.encode() for hint in _HINTS], MatchKind.LeftmostFirst)  # the kind that uses SIMD
