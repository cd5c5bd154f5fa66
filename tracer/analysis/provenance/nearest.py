"""The real values closest to an invented one, at a cost that does not grow with the run."""

from collections.abc import Iterator, Sequence
from string import ascii_lowercase, digits

from rapidfuzz import process
from rapidfuzz.distance import OSA, Levenshtein

from tracer.analysis.provenance.lexicon import Lexicon

_RECENT_BYTES = 12_000
_SHORTEST, _LONGEST = 4, 64


def nearest_words(key: bytes, lexicons: Sequence[Lexicon], before: int, limit: int = 3) -> list[bytes]:
    """A word one slip away is found anywhere in the run; one further off only among the latest words."""
    if not _SHORTEST <= len(key) <= _LONGEST:
        return []
    recent = [word for lexicon in lexicons for word in reversed(lexicon.latest(_RECENT_BYTES))]
    close = process.extract(key, recent, scorer=OSA.distance, score_cutoff=len(key) // 2, limit=4 * limit)

    def is_real(word: bytes) -> bool:
        return any((step := lexicon.first(word)) is not None and step < before for lexicon in lexicons)

    found = {word: gap for word, gap, _ in close if gap and word.isalpha() == key.isalpha() and is_real(word)}
    if 1 not in found.values():
        older = [lexicon for lexicon in lexicons if lexicon.holds_more_than(_RECENT_BYTES)]
        found |= {
            word: 1 for lexicon in older for word in _slips(key) if lexicon.first(word) is not None and is_real(word)
        }
    best = min(found.values(), default=0)
    return [word for word, distance in found.items() if distance == best][:limit]


def differing(real: str, invented: str) -> tuple[int, ...]:
    places = {min(edit.src_pos, len(real) - 1) for edit in Levenshtein.editops(real, invented)}
    return tuple(sorted(places))


def _slips(key: bytes) -> Iterator[bytes]:
    """Every word with one character changed, added, dropped or swapped. Digits stand in for digits."""
    numerals, letters = ([character.encode() for character in each] for each in (digits, ascii_lowercase))
    is_mixed = not key.lstrip(ascii_lowercase.encode()).isdigit()
    for place in range(len(key) + 1):
        head, here, tail = key[:place], key[place : place + 1], key[place + 1 :]
        if here:
            yield head + tail
        if tail and tail[:1] != here:
            yield head + tail[:1] + here + tail[1:]
        for character in numerals + letters if is_mixed else letters if here.isalpha() else numerals:
            yield head + character + here + tail
            if here and character != here:
                yield head + character + tail
