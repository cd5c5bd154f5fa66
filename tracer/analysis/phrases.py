"""Patterns with many alternatives, for prose. `re` tries each one at each character, at about 150 ns a character."""

import re
import sys
from collections.abc import Callable
from functools import cached_property

from pydantic_core import SchemaValidator, core_schema

# Rust's regex is fast only with ASCII word boundaries, and Unicode's classes are slow to compile.
_ROUGHLY = {r"\b": r"(?-u:\b)", r"\w": "[[:word:][:^ascii:]]", r"\W": "[[:^word:]]"}


class Phrases:
    """Rust's regex, which pydantic ships, says fifty times as fast whether there is a match. `re` then says where.

    So the pattern can have no look-around, and takes its flags inline. Each engine compiles it when first needed.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def occur_in(self, text: str) -> bool:
        """Here `\\w` is any character outside ASCII too, `\\b` knows only ASCII, and `$` is only the very end."""
        return self._matches(text if text.isascii() else text.encode(errors="replace"))

    def search(self, text: str, start: int = 0, stop: int = sys.maxsize) -> re.Match[str] | None:
        return self._exact.search(text, start, stop) if self.occur_in(text[start:stop]) else None

    def sub(self, replacement: str | Callable[[re.Match[str]], str], text: str) -> str:
        return self._exact.sub(replacement, text) if self.occur_in(text) else text

    @cached_property
    def _exact(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    @cached_property
    def _matches(self) -> Callable[[str | bytes], bool]:
        pattern = re.sub(r"\\.", lambda escape: _ROUGHLY.get(escape[0], escape[0]), self.pattern)
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
