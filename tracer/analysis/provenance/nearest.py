"""The real values closest to an invented one, at a cost that does not grow with the run."""

from collections.abc import Sequence
from itertools import chain
from string import ascii_lowercase, digits

from rapidfuzz import process
from rapidfuzz.distance import OSA, Levenshtein

from tracer.analysis.patterns import lazy
from tracer.analysis.provenance.lexicon import LATEST_WORDS, Lexicon

_SHORTEST, _LONGEST = 4, 64
_ANY = [character.encode() for character in digits + ascii_lowercase]
_DIGITS, _HEX = _ANY[:10], _ANY[:16]
_PREFIX_AND_BODY = lazy(rb"([a-z]*?)(\d+|[0-9a-f]{8,})")


def nearest_words(key: bytes, lexicons: Sequence[Lexicon], before: int, limit: int = 3) -> list[tuple[bytes, int]]:
    """A word one slip away is found anywhere in the run; one further off only among the latest words."""
    if not _SHORTEST <= len(key) <= _LONGEST:
        return []
    latest = {lexicon: lexicon.latest(alphabetic=key.isalpha()) for lexicon in lexicons}
    recent = list(chain(*latest.values()))
    furthest = (len(key) - (len(key) < 10)) // 2
    close = process.extract(key, recent, scorer=OSA.distance, score_cutoff=furthest, limit=4 * limit)

    def is_real(word: bytes) -> bool:
        is_alike = word != key and word.isalpha() == key.isalpha()
        return is_alike and any((step := each.first(word)) is not None and step < before for each in lexicons)

    found = {word: distance for word, distance, _ in close if is_real(word)}
    older = [lexicon for lexicon, words in latest.items() if len(words) == LATEST_WORDS]
    if older and 1 not in found.values():
        slips = _slips(key)
        found |= {word: 1 for lexicon in older for word in lexicon.among(slips) if is_real(word)}
    best = min(found.values(), default=0)
    return [(word, distance) for word, distance in found.items() if distance == best][:limit]


def differing(real: str, invented: str) -> tuple[int, ...]:
    places = {min(edit.src_pos, len(real) - 1) for edit in Levenshtein.editops(real, invented)}
    return tuple(sorted(places))


def _slips(key: bytes) -> list[bytes]:
    """The words with one character dropped, swapped, changed or added, in the alphabet that the key is written in."""
    parts = _PREFIX_AND_BODY.fullmatch(key)
    start = len(parts[1]) if parts else 0
    alphabet = _DIGITS if key[start:].isdigit() else _HEX if parts else _ANY
    slips: list[bytes] = []
    for place in range(len(key) + 1):
        head, here, tail = key[:place], key[place : place + 1], key[place + 1 :]
        slips += (head + tail, head + tail[:1] + here + tail[1:])
        # One join spells the word with each character in this place.
        for rest in (tail, here + tail) if place >= start else ():
            slips.append(head + (rest + b" " + head).join(alphabet) + rest)
    return b" ".join(slips).split()
