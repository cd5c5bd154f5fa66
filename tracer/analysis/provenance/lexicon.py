"""The words of a run's texts, each with the step where it first stood. It keeps no text."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import filterfalse, repeat

from ahocorasick_rs import BytesAhoCorasick, Implementation

from tracer.analysis.provenance.spelling import JOINERS, pieces, tokens

LATEST_WORDS = 1000
_SEEN_TOKENS = 1 << 16
_FRESH_WORDS = 1 << 19
_BUCKETS = 1 << 15
_RECENT_BYTES = 1 << 17
_LONGEST_WORD = 256


class Lexicon:
    """Splitting text into words is most of what checking a run costs, so a step is read only once a question needs it.

    New words go into a dict, which is fast; when that is full they are packed, at about 16 bytes a word.
    """

    def __init__(self, read: Callable[[int], str]) -> None:
        self._read = read
        self._unread: list[int] = []
        self._left_out: dict[int, Collection[bytes]] = {}
        self.add = self._unread.append
        self._vocabulary: set[bytes] = set()
        self._codes: set[bytes] = set()
        """The tokens seen lately. Most are plain words, which on their own fit the CPU's cache."""
        self._fresh: dict[bytes, int] = {}
        self._packed: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._recent = bytearray()
        self._latest = {alphabetic: deque[bytes](maxlen=LATEST_WORDS) for alphabetic in (True, False)}

    def add_without(self, step: int, words: Collection[bytes]) -> None:
        self.add(step)
        if words:
            self._left_out[step] = words

    def catch_up(self) -> None:
        for step in self._unread:
            self._learn(self._read(step), step, self._left_out.get(step, ()))
        self._unread.clear()
        self._left_out.clear()

    def first(self, word: bytes) -> int | None:
        if self._packed and (bucket := self._packed.get(hash(word) % _BUCKETS)):
            place = bucket.find(b" %b=" % word)
            if place >= 0:
                return int(bucket[place + len(word) + 2 :].split(None, 1)[0])
        if word in self._fresh or not self._unread:
            return self._fresh.get(word)
        self.catch_up()
        return self.first(word)

    def among(self, words: list[bytes]) -> list[bytes]:
        """Those of the words that it holds."""
        self.catch_up()
        fresh, packed = self._fresh, self._packed
        if not packed:
            return list(filter(fresh.__contains__, words))
        return [word for word in words if word in fresh or packed[hash(word) % _BUCKETS].find(b" %b=" % word) >= 0]

    def around(self, part: bytes, limit: int = 4) -> Iterator[int]:
        """The steps of the latest words that have `part` inside them."""
        self.catch_up()
        recent = self._recent
        # The library's search is SIMD, and nearly always says no.
        end = len(recent) if _finder(part).find_matches_as_indexes(recent) else 0
        while limit and (place := recent.rfind(part, 0, end)) >= 0:
            end, limit = recent.rfind(b" ", 0, place) + 1, limit - 1
            token = bytes(recent[end : end + _LONGEST_WORD]).split()[0]
            if (step := self.first(token.translate(None, JOINERS))) is not None:
                yield step

    def latest(self, *, alphabetic: bool) -> deque[bytes]:
        """The last `LATEST_WORDS` new words that are all letters, or that are not. Newest first."""
        self.catch_up()
        return self._latest[alphabetic]

    def is_empty(self) -> bool:
        self.catch_up()
        return not self._recent

    def _learn(self, text: str, step: int, without: Collection[bytes]) -> None:
        """Each token counts as a whole, without its separators, and piece by piece."""
        new = list(filterfalse(self._codes.__contains__, filterfalse(self._vocabulary.__contains__, tokens(text))))
        if without:
            new = [token for token in new if token.translate(None, JOINERS) not in without]
        if not new:
            return
        self._vocabulary.update(filter(bytes.isalpha, new))
        self._codes.update(filterfalse(bytes.isalpha, new))
        line = b" ".join(new)
        words = line.translate(None, JOINERS).split()
        deque(map(self._fresh.setdefault, words + pieces(line), repeat(step)), maxlen=0)
        self._latest[True].extendleft(filter(bytes.isalpha, words))
        self._latest[False].extendleft(filterfalse(bytes.isalpha, words))
        self._recent += b" " + line
        if len(self._recent) > _RECENT_BYTES:
            del self._recent[:-_RECENT_BYTES]
        for seen in (self._vocabulary, self._codes):
            if len(seen) > _SEEN_TOKENS:
                seen.clear()
        if len(self._fresh) > _FRESH_WORDS:
            self._pack()

    def _pack(self) -> None:
        packed = self._packed
        for entry in self._fresh.items():
            packed[hash(entry[0]) % _BUCKETS] += b" %b=%d" % entry
        self._fresh.clear()


@lru_cache(maxsize=1)
def _finder(part: bytes) -> BytesAhoCorasick:
    return BytesAhoCorasick([part], implementation=Implementation.NoncontiguousNFA)
