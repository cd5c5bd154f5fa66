"""Cutting an oversized result into pages, and the tool with which the model reads on."""

import contextlib
from functools import cached_property

import anthropic

from tracer.analysis.tokens import estimate
from tracer.errors import TracerError
from tracer.guard.journal import Journal
from tracer.guard.policy import PAGER
from tracer.guard.tools import Runnable
from tracer.guard.verdicts import PAGE_NOTE
from tracer.model import Content, text_of
from tracer.record.secrets import Masker

_NOTE_BYTES = 140
_LONGEST_SECRET = 4000


class Pages:
    """They are saved for a later loop of the same run, if the database will take them."""

    def __init__(self, tokens: int | None, masker: Masker, journal: Journal) -> None:
        self._tokens, self._masker, self._journal = tokens, masker, journal

    @cached_property
    def _kept(self) -> dict[int, list[str]]:
        try:
            return self._journal.pages()
        except TracerError:
            return {}

    @property
    def tools(self) -> list[Runnable]:
        return [Runnable.of(anthropic.beta_tool(self.read_more, name=PAGER))] if self._tokens else []

    def cap(self, content: Content) -> Content:
        if self._tokens is None or estimate(content) <= self._tokens:
            return content
        text, room, pages, start = text_of(content), max(64, self._tokens * 4 - _NOTE_BYTES), [], 0
        while start < len(text):
            stop = start + len(text[start : start + room].encode()[:room].decode(errors="ignore"))
            stop = next((cut for cut in range(stop, start, -8) if self._splits_no_secret(text, cut)), stop)
            pages.append(text[start:stop])
            start = stop
        number = max(self._kept, default=0) + 1
        self._kept[number] = pages
        with contextlib.suppress(TracerError):
            self._journal.keep_pages(number, pages)
        return self.read_more(number, 1)

    def _splits_no_secret(self, text: str, cut: int) -> bool:
        """Half of one would be recorded unmasked."""
        mask, before, after = (
            self._masker.text,
            text[max(0, cut - _LONGEST_SECRET) : cut],
            text[cut : cut + _LONGEST_SECRET],
        )
        return mask(before) + mask(after) == mask(before + after)

    def read_more(self, result: int, page: int) -> str:
        """Read another page of a tool result that was too long to show whole.

        Args:
            result: The number that the note at the end of the result gave.
            page: The page to read, counted from 1.
        """
        if not 0 < page <= len(pages := self._kept.get(result, [])):
            raise LookupError("There is no such page. Use the numbers in the note, or call the first tool again.")
        more = f" For more, call {PAGER} with result={result}, page={page + 1}." if page < len(pages) else ""
        return f"{pages[page - 1]}{PAGE_NOTE}{page} of {len(pages)}.{more}]"
