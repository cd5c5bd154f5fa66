"""A file as a stream of JSON documents, within limits."""

import contextlib
import gc
import gzip
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from tracer import jsonio
from tracer.model import Call, Run, Step

LARGEST_FILE = 2 * 2**30
"""After decompression."""
LARGEST_DOCUMENT = 256 * 2**20
"""One line of JSON Lines, or a whole file of any other kind."""
MOST_EXPANSION = 200
"""How many times its own size a gzip file may hold, unless that is less than `ALWAYS_EXPANDS_TO`."""
ALWAYS_EXPANDS_TO = 64 * 2**20
DEEPEST = 100
TURNS_AT_ONCE = 500

GZIP_MAGIC = b"\x1f\x8b"
_BLANK_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*")
_SPACE = re.compile(r"[\s\ufeff]*")
_CHUNK = 2**20


class LimitError(ValueError):
    """The input is past a stated limit."""


def too_deep() -> LimitError:
    return LimitError(f"values are nested more than {DEEPEST} deep, which is the limit")


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(DEEPEST):
        # The items of all the level's lists and dicts, at C speed. Strings and numbers refer to nothing.
        if not (level := gc.get_referents(*level)):
            return
    if any(isinstance(each, dict | list) for each in level):
        raise too_deep()


def check_arguments(steps: Iterable[Step]) -> None:
    """They can come as JSON within a string, which the file's own depth does not show."""
    check_depth([step.arguments for step in steps if type(step) is Call])


def parsed(value: Any) -> Any:
    """Many formats hold JSON in strings. A string that is no JSON object or array stays as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        found = jsonio.decode(value)
        check_depth(found)
    except (ValueError, RecursionError):
        return value
    return found


@dataclass
class Source:
    path: Path
    on_read: Callable[[float], object] = lambda fraction: None
    on_growth: Callable[[Run, float], object] = lambda run, fraction: None
    """Sees a long run now and then while it is being built, with the fraction that is done."""
    mask: bool = True
    """Off, a trace file is taken as it stands. Only for a caller that stores and shows nothing."""
    line: int = 1
    """Where the latest document starts."""
    warnings: dict[str, None] = field(default_factory=dict)
    damaged: dict[int, str] = field(default_factory=dict)
    """Lines of JSON Lines that were skipped, with what each should have been."""

    @property
    def stem(self) -> str:
        return self.path.name.partition(".")[0] or self.path.name

    def turn_built(self, run: Run, fraction: float) -> None:
        if run.turn_count % TURNS_AT_ONCE == 0:
            self.on_growth(run, fraction)

    def run_built(self, run: Run) -> Run:
        if run.turn_count >= TURNS_AT_ONCE:
            self.on_growth(run, 1)
        return run

    def warn(self, text: str) -> None:
        self.warnings[f"{self.path}: {text}"] = None

    def head(self) -> str:
        """Enough of the start to tell JSON from YAML from anything else."""
        with self._open() as file:
            return _decode(file.read(4096), "replace").lstrip()

    def has_lines(self) -> bool:
        """Whether it looks like JSON Lines, the first of them not huge."""
        with self._open() as file:
            return file.readline(_CHUNK).endswith((b"}\n", b"]\n", b"}\r\n", b"]\r\n"))

    def check_size(self) -> None:
        size, limit = self.path.stat().st_size, LARGEST_FILE
        with self._open() as file:
            if isinstance(file, gzip.GzipFile):
                limit = min(limit, max(ALWAYS_EXPANDS_TO, MOST_EXPANSION * size))
                size = file.seek(limit + 1)
        if size > limit:
            raise LimitError(f"it holds more than {limit >> 20:,} MB, which is the limit for this file")

    def text(self) -> str:
        with self._open() as file:
            return _decode(_within_limit(file.read(LARGEST_DOCUMENT + 1)))

    def documents(self, decode: Callable[[bytes], Any] = jsonio.decode) -> Iterator[Any]:
        """JSON Lines are read a line at a time. `decode` is a shortcut that may leave out fields."""
        if not self.has_lines() and (whole := self._as_one_document()) is not None:
            yield whole
            return
        any_read, done, told, size = False, 0, 0, self.path.stat().st_size
        with self._open() as file:
            for number, line in enumerate(iter(partial(file.readline, LARGEST_DOCUMENT + 1), b""), 1):
                before, self.line = self.line, number
                try:
                    check_depth(document := decode(_within_limit(line)))
                except RecursionError:
                    raise too_deep() from None
                except (json.JSONDecodeError, UnicodeDecodeError) as error:
                    if _BLANK_LINE.fullmatch(line):
                        self.line = before
                        continue
                    if not any_read:
                        break
                    self._skip(number, error, is_last=not file.peek(1).strip())  # type: ignore[attr-defined]
                    continue
                any_read = True
                if (done := done + len(line)) > told + _CHUNK:
                    self.on_read(min(1, (told := done) / size))
                yield document
            else:
                return
        del line
        yield from self._spread_documents()

    def _as_one_document(self) -> Any:
        """The quick way for the commonest case. Whatever goes wrong here is explained by the slower ones."""
        with self._open() as file, contextlib.suppress(ValueError, RecursionError):
            check_depth(document := jsonio.decode_plain(_within_limit(file.read(LARGEST_DOCUMENT + 1))))
            return document
        return None

    def _spread_documents(self) -> Iterator[Any]:
        """Documents that span lines, one after another."""
        text, decoder = self.text(), json.JSONDecoder()
        counted, place, self.line = 0, 0, 1
        while (place := _SPACE.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            self.line += text.count("\n", counted, place)
            counted = place
            try:
                document, place = decoder.raw_decode(text, place)
            except RecursionError:
                raise too_deep() from None
            check_depth(document)
            yield document

    def _skip(self, number: int, error: ValueError, *, is_last: bool) -> None:
        if is_last:
            self.warn(f"the last line ({number}) is half-written, and was left out")
        else:
            self.damaged[number] = f"JSON ({getattr(error, 'msg', 'not UTF-8')})"

    def _open(self) -> BufferedIOBase:
        with self.path.open("rb") as file:
            zipped = file.read(2) == GZIP_MAGIC
        return gzip.open(self.path) if zipped else self.path.open("rb", buffering=_CHUNK)  # type: ignore[return-value]


def _decode(data: bytes, errors: str = "strict") -> str:
    return data.decode(json.detect_encoding(data), errors)


def _within_limit(data: bytes) -> bytes:
    if len(data) > LARGEST_DOCUMENT:
        raise LimitError(f"one document is over {LARGEST_DOCUMENT >> 20} MB, which is the limit. Use JSON Lines.")
    return data
