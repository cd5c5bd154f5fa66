"""Regular expressions that cost nothing until they are used, and little on prose."""

import re
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, AnyStr, cast

from pydantic_core import SchemaValidator, core_schema

# Rust's regex is fast only with ASCII word boundaries, and Unicode's classes are slow to compile.
_ROUGHLY = {r"\b": r"(?-u:\b)", r"\w": "[[:word:][:^ascii:]]", r"\W": "[[:^word:]]"}


class _Lazy:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._source = pattern, flags

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(re.compile(*self._source), name))
        return found


def lazy(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Like `re.compile`. A run needs few of the rules' patterns, and compiling them all takes longer than its check."""
    return cast(re.Pattern[AnyStr], _Lazy(pattern, flags))


class Phrases:
    """A pattern with many alternatives, each of which `re` would try at each character.

    Rust's regex, which pydantic ships, says fifty times as fast whether there is a match, and `re` then says where.
    So the pattern takes its flags inline, and has no look-around but `(?=…)` at the very end of an alternative.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern, self._exact = pattern, lazy(pattern)

    def occur_in(self, text: str) -> bool:
        """Here `\\w` is any character outside ASCII too, `\\b` knows only ASCII, and `$` is only the very end."""
        return self._matches(text if text.isascii() else text.encode(errors="replace"))

    def search(self, text: str, start: int = 0, stop: int = sys.maxsize) -> re.Match[str] | None:
        return self._exact.search(text, start, stop) if self.occur_in(text[start:stop]) else None

    def finditer(self, text: str) -> Iterable[re.Match[str]]:
        return self._exact.finditer(text) if self.occur_in(text) else ()

    def sub(self, replacement: str | Callable[[re.Match[str]], str], text: str) -> str:
        return self._exact.sub(replacement, text) if self.occur_in(text) else text

    @cached_property
    def _matches(self) -> Callable[[str | bytes], bool]:
        pattern = re.sub(r"\\.|\[(?:\\.|[^]])+]", _roughly, self.pattern.replace("(?=", "(?:"))
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


def _roughly(part: re.Match[str]) -> str:
    """For an escape or a class. One with `\\w` holds both cases already, and folding it would take milliseconds."""
    rough = re.sub(r"\\.", lambda escape: _ROUGHLY.get(escape[0], escape[0]), part[0])
    return f"(?-i:{rough})" if r"\w" in part[0] else rough
