"""A file as a stream of JSON documents, within limits."""

import contextlib
import gzip
import json
import os
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase, BytesIO
from itertools import chain, islice
from pathlib import Path
from shutil import disk_usage
from typing import Any, TypeVar

from tracer import jsonio
from tracer.collector import leave
from tracer.formats.nesting import LimitError, check_depth, too_deep
from tracer.model import Call, Run
from tracer.parallel import can_fork, prefetched
from tracer.record.builder import RunBuilder

Item = TypeVar("Item")

LARGEST_FILE = 2 * 2**30
"""After decompression."""
LARGEST_DOCUMENT = 256 * 2**20
"""One line of JSON Lines, or a whole file of any other kind."""
MOST_EXPANSION = 200
"""How many times its own size a gzip file may hold, unless that is less than `ALWAYS_EXPANDS_TO`."""
ALWAYS_EXPANDS_TO = 64 * 2**20
TURNS_AT_ONCE = 250

GZIP_MAGIC = b"\x1f\x8b"
_BLANK_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*")
_SPACE = re.compile(r"[\s\ufeff]*")
_CHUNK = 2**20
_NEARLY_ALL = 0.99
_WORTH_A_PROCESS = 4 * 2**20
_LINES_AT_ONCE = 2**17
"""In bytes."""


@dataclass
class Source:
    path: Path
    on_read: Callable[[float], object] = lambda fraction: None
    on_growth: Callable[[Run, float], object] = lambda run, fraction: None
    """Sees a long run now and then while it is being built, with the fraction that is done: 1 once it is whole."""
    mask: bool = True
    """Off, a trace file is taken as it stands. Only for a caller that stores and shows nothing."""
    scratch: Path | None = None
    """A folder for temporary files. With one, another process may do part of the reading."""
    line: int = 1
    """Where the latest document starts."""
    fraction: float = 0
    """How much of JSON Lines has been read."""
    warnings: dict[str, None] = field(default_factory=dict)
    damaged: dict[int, str] = field(default_factory=dict)
    """Lines of JSON Lines that were skipped, with what each should have been."""
    _checked: tuple[Run | None, int] = None, 0

    @property
    def stem(self) -> str:
        return self.path.name.partition(".")[0] or self.path.name

    def turn_built(self, run: Run, fraction: float) -> None:
        if run.turn_count % TURNS_AT_ONCE == 0:
            self.check_arguments(run)
            self.on_growth(run, min(fraction, _NEARLY_ALL))

    def finish(self, builder: RunBuilder) -> Run:
        if (run := builder.finish()).turn_count >= TURNS_AT_ONCE:
            self.check_arguments(run)
            self.on_growth(run, 1)
            leave(builder)
        return run

    def check_arguments(self, run: Run) -> None:
        """They can come as JSON within a string, which the file's own depth does not show."""
        steps = run.steps[self._checked[1] :] if self._checked[0] is run else run.steps
        check_depth([step.arguments for step in steps if type(step) is Call])
        self._checked = run, len(run.steps)

    def can_read_ahead(self) -> bool:
        """Whether the file is long enough to repay another process, and the disk has room for what that makes."""
        size = self.path.stat().st_size
        has_room = self.scratch is not None and size > _WORTH_A_PROCESS and disk_usage(self.scratch).free > 3 * size
        return has_room and can_fork()

    def ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        """What a reader makes of the file, made in another process. Only if `can_read_ahead`."""

        def with_notes() -> Iterator[tuple[Item, dict[str, None], dict[int, str]]]:
            told = 0
            for item in items:
                yield item, self.warnings, dict(islice(self.damaged.items(), told, None))
                told = len(self.damaged)

        with prefetched(with_notes(), self.scratch) as ready:
            for item, warnings, damaged in ready:
                self.warnings.update(warnings)
                self.damaged.update(damaged)
                yield item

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

    def last_lines(self) -> list[bytes]:
        """The first may be cut. A gzip file has no end to jump to, and gives none."""
        with self._open() as file:
            if isinstance(file, gzip.GzipFile):
                return []
            file.seek(max(0, self.path.stat().st_size - _CHUNK))
            return file.readlines()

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
        with self._open() as file:
            is_lines = yield from self._lines(file, decode)
        if not is_lines:
            yield from self._spread_documents()

    def _lines(self, file: BufferedIOBase, decode: Callable[[bytes], Any]) -> Generator[Any, None, bool]:
        """Gives up, with False, if the first line that is not blank is no document."""
        any_read, count, size = False, 0, self.path.stat().st_size
        while lines := _next_lines(file):
            first, count = count + 1, count + len(lines)
            if sound := _if_all_sound(lines, decode):
                any_read = True
                for number, document in enumerate(sound, first):
                    self.line = number
                    yield document
                lines.clear()
            for number, line in enumerate(lines, first):
                if _BLANK_LINE.fullmatch(line):
                    continue
                self.line = number
                try:
                    check_depth(document := decode(_within_limit(line)))
                except RecursionError:
                    raise too_deep() from None
                except (json.JSONDecodeError, UnicodeDecodeError) as error:
                    if not any_read:
                        return False
                    rest = chain(islice(lines, number - first + 1, None), [file.peek(1)])  # type: ignore[attr-defined]
                    self._skip(number, error, is_last=all(map(_BLANK_LINE.fullmatch, rest)))
                    continue
                any_read = True
                yield document
            self.fraction = min(1, os.lseek(file.fileno(), 0, os.SEEK_CUR) / size)  # of a gzip file too
            self.on_read(self.fraction)
        return True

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
        return gzip.open(self.path) if zipped else self.path.open("rb")


def _next_lines(file: BufferedIOBase) -> list[bytes]:
    """A line past the limit is not read to its end."""
    lines = BytesIO(file.read(_LINES_AT_ONCE)).readlines()
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += file.readline(LARGEST_DOCUMENT + 1)
    return lines


def _if_all_sound(lines: list[bytes], decode: Callable[[bytes], Any]) -> list[Any]:
    """The quick way through short lines. If one is blank, damaged or too deep, they are taken one by one."""
    if len(lines[-1]) <= _LINES_AT_ONCE:
        with contextlib.suppress(ValueError, RecursionError):
            check_depth(*(documents := list(map(decode, lines))))
            return documents
    return []


def _decode(data: bytes, errors: str = "strict") -> str:
    return data.decode(json.detect_encoding(data), errors)


def _within_limit(data: bytes) -> bytes:
    if len(data) > LARGEST_DOCUMENT:
        raise LimitError(f"one document is over {LARGEST_DOCUMENT >> 20} MB, which is the limit. Use JSON Lines.")
    return data
