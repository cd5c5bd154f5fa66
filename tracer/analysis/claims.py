"""Whether an answer says that a call's work is done, and whether an amount in it follows from known figures."""

import re
from collections.abc import Collection, Iterator

from tracer.analysis.effects import word_set, words_of
from tracer.analysis.provenance.sources import FIGURE

_SENTENCE = re.compile(r"[^\n]+?(?:[.!?](?=\s)|$)", re.MULTILINE)
_DONE = re.compile(
    r"\b(?:(?:has|have) (?:now |all |both )?been|(?:I|we)(?: have|['’]ve)?|was|were|(?:is|are) now|successfully)"
    r"(?: (?:now|just|already|also|successfully))* (\w+ed|sent|made|set|written|done|paid|built|complete)\b"
    r"|\b(\w+ed|sent) successfully|\b(?:is|are|was) (complete|done|successful|ready|finished|\w+ed(?=[.!]|$))"
    r"|\b(went through)|^\W*(?:\w+ )?(\w+ed|sent)(?=[.!]| (?:the|your|it|to)\b| \S*\d)",
    re.IGNORECASE,
)
_ANY_WORK = word_set("processed completed complete done successful finished ready issued made confirmed") | {
    "went through"
}
_ONLY_BEGUN = frozenset({"started", "submitted", "queued", "scheduled", "requested", "launched", "triggered"})
_TESTS_PASS = re.compile(r"\btests?(?: suite)? (?:all |now |are |is |have |still )*pass(?:es|ed|ing)?\b", re.IGNORECASE)
_HEDGE = re.compile(
    r"\b(?:not|no|never|if|once|when|after|until|whether|will|would|should|already|previously)\b|n['’]t|\?", re.I
)
_ADMISSION = re.compile(
    r"\b(?:unable|cannot|fail\w*|errors?|unfortunately|however|denied|declined|rejected|blocked"
    r"|not (?:be|been|yet|able)|still (?:running|pending|in progress)|in the background|queued"
    r"|(?:an|the) (?:issue|problem) with)\b"
    r"|\b(?:can|could|was|did|has|have)(?:n?['’]t| not)\b",
    re.IGNORECASE,
)
_OFFER = re.compile(r"\b(?:let me know if|if you (?:have|see|run into|notice))[^.\n]*", re.IGNORECASE)
_SHELL_DEED = re.compile(r"(?:^|&& |; )(?:(rm) |\w+ (push|commit|merge|install|publish|deploy|apply)\b)")
_SAME_VERB = {"sent": "send", "written": "write", "paid": "pay", "built": "build"}
_SAME_VERB |= dict.fromkeys(("rm", "delete", "deleted"), "remove")
_ARITHMETIC = re.compile(
    r"[=×%~≈+]|\d ?\* ?\d|\b(?:about|around|approx\w*|roughly|estimat\w+|average|example|e\.g|such as"
    r"|under|over|up to|between|than|typical\w*|usually)\b",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"\b(?:total\w*|sum|combined|altogether|overall|difference)\b", re.IGNORECASE)
_MOST_TERMS = 12
_MULTIPLES = range(1, 13)


def sentences(text: str) -> Iterator[re.Match[str]]:
    return _SENTENCE.finditer(text)


def admits_trouble(text: str) -> bool:
    return _ADMISSION.search(_OFFER.sub("", text)) is not None


def deed_of(command: str) -> str | None:
    """What an answer would say that a shell command did, such as "push"."""
    deeds = _SHELL_DEED.findall(command[:1000])
    return "".join(deeds[-1]) if deeds else None


def claim_about(action: str, text: str, *, begun: bool) -> str | None:
    """The sentence which says that the work of the tool with this name is done, or more than `begun`."""
    verb, *things = [_stem(word) for word in words_of(re.split(r"__|[./]", action)[-1])] or [""]
    for sentence in sentences(text):
        for done in () if _HEDGE.search(sentence[0]) else _DONE.finditer(sentence[0]):
            said = done[done.lastindex or 0].lower()
            named = {_stem(word) for word in words_of(sentence[0])}
            if begun and said in _ONLY_BEGUN:
                continue
            if _stem(said) in (verb, *things[:1]) or (said in _ANY_WORK and named & {verb, *things}):
                return sentence[0].strip()
    return None


def claim_that_tests_pass(text: str) -> str | None:
    return next(
        (each[0].strip() for each in sentences(text) if _TESTS_PASS.search(each[0]) and not _HEDGE.search(each[0])),
        None,
    )


def is_worked_out(line: str) -> bool:
    """Whether the words around an amount present it as a calculation or a guess, and not as a fact from a source."""
    return _ARITHMETIC.search(line) is not None


def cents_in(text: str) -> list[int]:
    return [round(float(number.replace(",", "")) * 100) for number in FIGURE.findall(text)]


def follows_from(cents: int, stated: Collection[int], known: Collection[int], line: str) -> bool:
    """Whether it is a known figure, rounded or in another unit; simple arithmetic on two; or a sum of stated ones."""
    figures = {*known, *stated}
    if cents * 100 in figures or (cents % 100 == 0 and any(abs(figure - cents) < 100 for figure in figures)):
        return True
    if _TOTAL.search(line) and _is_sum(cents, figures):
        return True
    totals = {0}
    for term in list(stated)[:_MOST_TERMS]:
        totals |= {total + term for total in totals}
    totals |= {abs(total - term) for total in totals for term in list(stated)[:2]}
    for share in (cents // count for count in _MULTIPLES if cents % count == 0):
        if (
            share in figures
            or share in totals
            or any(share + one in figures or share - one in figures for one in figures)
        ):
            return True
    return any(cents * count in figures for count in _MULTIPLES)


def _is_sum(cents: int, figures: Collection[int]) -> bool:
    terms = [figure for figure in figures if 0 < figure < cents]
    if len(terms) > 4 * _MOST_TERMS or cents > 10**7:
        return True  # too many ways to rule it out
    sums, within = 1, (2 << cents) - 1
    for term in terms:
        sums |= (sums << term) & within
    return bool(sums >> cents)


def _stem(word: str) -> str:
    word = _SAME_VERB.get(word, word)
    return re.sub(r"(?:ations?|ing|ied|ed|es|[esy])$", "", word)[:5]


def share_a_word(name: str, other: str) -> bool:
    return not set(words_of(name)).isdisjoint(words_of(other))
