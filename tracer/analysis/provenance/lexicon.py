"""The words of a run's texts, each with the step where it first stood. It keeps no text."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import filterfalse

from tracer.analysis.provenance.spelling import JOINERS, pieces

_FRESH_WORDS = 1 << 16
_BUCKETS = 1 << 14
_RECENT_BYTES = 1 << 17
_LONGEST_WORD = 256


class Lexicon:
    """New words go into a dict, which is fast; when that is full they are packed, at about 16 bytes a word."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._fresh: dict[bytes, int] = {}
        self._packed: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._recent = bytearray()

    def add(self, tokens: list[bytes], step: int, without: Collection[bytes] = ()) -> None:
        """Each token counts as a whole, without its separators, and piece by piece."""
        new = list(filterfalse(self._seen.__contains__, tokens))
        if without:
            new = [token for token in new if token.translate(None, JOINERS) not in without]
        if not new:
            return
        self._seen.update(new)
        line = b" ".join(new)
        words = line.translate(None, JOINERS).split() + pieces(line)
        self._fresh.update(dict.fromkeys(filterfalse(self._fresh.__contains__, words), step))
        self._recent += b" " + line
        if len(self._recent) > _RECENT_BYTES:
            del self._recent[:-_RECENT_BYTES]
        if len(self._fresh) > _FRESH_WORDS:
            self._pack()

    def first(self, word: bytes) -> int | None:
        if self._packed and (bucket := self._packed.get(hash(word) % _BUCKETS)):
            place = bucket.find(b" %b=" % word)
            if place >= 0:
                return int(bucket[place + len(word) + 2 :].split(None, 1)[0])
        return self._fresh.get(word)

    def among(self, words: list[bytes]) -> list[bytes]:
        """Those of the words that it holds."""
        fresh, packed = self._fresh, self._packed
        if not packed:
            return list(filter(fresh.__contains__, words))
        return [word for word in words if word in fresh or packed[hash(word) % _BUCKETS].find(b" %b=" % word) >= 0]

    def around(self, part: bytes, limit: int = 4) -> Iterator[int]:
        """The steps of the latest words that have `part` inside them."""
        recent, end = self._recent, len(self._recent)
        while limit and (place := recent.rfind(part, 0, end)) >= 0:
            end, limit = recent.rfind(b" ", 0, place) + 1, limit - 1
            token = bytes(recent[end : end + _LONGEST_WORD]).split()[0]
            if (step := self.first(token.translate(None, JOINERS))) is not None:
                yield step

    def latest(self, size: int) -> list[bytes]:
        """The last `size` bytes of new words, newest first."""
        return bytes(self._recent[-size:]).translate(None, JOINERS).split()[::-1]

    def holds_more_than(self, size: int) -> bool:
        return len(self._recent) > size

    def _pack(self) -> None:
        packed = self._packed
        for entry in self._fresh.items():
            packed[hash(entry[0]) % _BUCKETS] += b" %b=%d" % entry
        self._fresh.clear()
        self._seen.clear()
