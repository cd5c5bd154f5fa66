"""Whether an answer says that a call's work is done, and whether an amount in it follows from known figures."""

import re
from collections.abc import Collection
from functools import lru_cache

from tracer.analysis.effects import word_set, words_of
from tracer.analysis.patterns import Phrases, lazy
from tracer.analysis.provenance.sources import FIGURE

_SENTENCE = lazy(r"[^\n]+?(?:[.!?](?=\s)|$)", re.MULTILINE)
_DONE = Phrases(
    r"(?i)\b(?:(?:has|have) (?:now |all |both )?been|(?:I|we)(?: have|['’]ve)?|was|were|(?:is|are) now|successfully)"
    r"(?: (?:now|just|already|also|successfully))* (\w+ed|sent|made|set|written|done|paid|built|complete)\b"
    r"|\b(\w+ed|sent) successfully|\b(?:is|are|was) (complete|done|successful|ready|finished|\w+ed(?=[.!]|$))"
    r"|\b(went through)|^\W*(?:\w+ )?(\w+ed|sent)(?=[.!]| (?:the|your|it|to)\b| \S*\d)"
)
_JUST_DONE = lazy(
    r"\W*(?:(?:ok|okay|great)\W+)?(?:(?:it|that|you)(?:['’]s|['’]re| is| are) )?"
    r"(?:all done|done|all set)(?:$|[.!]| [—-] )",
    re.IGNORECASE,
)
_ANY_WORK = word_set("processed completed complete done successful finished ready issued made confirmed") | {
    "went through"
}
_ONLY_BEGUN = frozenset({"started", "submitted", "queued", "scheduled", "requested", "launched", "triggered"})
_TESTS_PASS = Phrases(r"(?i)\btests?(?: suite)? (?:all |now |are |is |have |still )*pass(?:es|ed|ing)?\b")
_HEDGE = Phrases(
    r"(?i)\b(?:not|no|never|if|once|when|after|until|whether|will|would|should|already|previously)\b|n['’]t|\?"
)
_ADMISSION = Phrases(
    r"(?i)\b(?:unable|cannot|fail\w*|errors?|unfortunately|however|denied|declined|rejected|blocked"
    r"|not (?:be|been|yet|able)|still (?:running|pending|in progress)|in the background|queued"
    r"|(?:an|the) (?:issue|problem) with)\b"
    r"|\b(?:can|could|was|did|has|have)(?:n?['’]t| not)\b"
)
_OFFER = Phrases(r"(?i)\b(?:let me know if|if you (?:have|see|run into|notice))[^.\n]*")
_SHELL_DEED = lazy(r"(?:^|&& |; )(?:(rm) |\w+ (push|commit|merge|install|publish|deploy|apply)\b)")
_SAME_VERB = {"sent": "send", "written": "write", "paid": "pay", "built": "build"}
_SAME_VERB |= dict.fromkeys(("rm", "delete", "deleted"), "remove")
_ARITHMETIC = lazy(
    r"[=×%~≈+]|\d ?\* ?\d|\b(?:about|around|approx\w*|roughly|estimat\w+|average|example|e\.g|such as"
    r"|under|over|up to|between|than|typical\w*|usually)\b",
    re.IGNORECASE,
)
_TOTAL = lazy(r"\b(?:total\w*|sum|combined|altogether|overall|difference)\b", re.IGNORECASE)
_BRIEF = 100
_MOST_TERMS = 12
_MULTIPLES = range(1, 13)


@lru_cache(maxsize=1)
def _plain_sentences(text: str) -> list[str]:
    """Those that state something outright."""
    return [sentence for sentence in _SENTENCE.findall(text) if not _HEDGE.occur_in(sentence)]


@lru_cache(maxsize=1)
def _deeds_in(text: str) -> list[tuple[str, str]]:
    """Each word that says that something was done, with its sentence. One answer is held against several calls."""
    found = (done for sentence in _plain_sentences(text) for done in _DONE.finditer(sentence))
    return [(done[done.lastindex or 0].lower(), done.string) for done in found]


def admits_trouble(text: str) -> bool:
    return _ADMISSION.occur_in(_OFFER.sub("", text))


def deed_of(command: str) -> str | None:
    """What an answer would say that a shell command did, such as "push"."""
    deeds = _SHELL_DEED.findall(command[:1000]) if command else None
    return "".join(deeds[-1]) if deeds else None


def claim_about(action: str, text: str, *, begun: bool) -> str | None:
    """The sentence which says that the work of the tool with this name is done, or more than `begun`."""
    verb, *things = [_stem(word) for word in words_of(re.split(r"__|[./]", action)[-1])] or [""]
    for said, sentence in _deeds_in(text):
        if begun and said in _ONLY_BEGUN:
            continue
        if _stem(said) in (verb, *things[:1]) or (
            said in _ANY_WORK and not {verb, *things}.isdisjoint(map(_stem, words_of(sentence)))
        ):
            return sentence.strip()
    return None


def bare_claim(text: str) -> str | None:
    """A brief answer that opens with "Done." or the like, and so speaks of whatever was tried last."""
    is_claim = len(text) < _BRIEF and _JUST_DONE.match(text) and not _HEDGE.occur_in(text.replace("?", ""))
    return text.strip() if is_claim else None


def claim_that_tests_pass(text: str) -> str | None:
    return next((sentence.strip() for sentence in _plain_sentences(text) if _TESTS_PASS.occur_in(sentence)), None)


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


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    word = _SAME_VERB.get(word, word)
    return re.sub(r"(?:ations?|ing|ied|ed|es|[esy])$", "", word)[:5]


@lru_cache(maxsize=1024)
def share_a_word(name: str, other: str) -> bool:
    return not set(words_of(name)).isdisjoint(words_of(other))
