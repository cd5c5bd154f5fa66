"""Reading and writing files. A format is recognised from the content, never from the name.

A format that can be read is a module with `recognises(first document)` and `read(source, documents)`, which yields a
`Family` for each conversation. `MANY` says that one file can hold many of them.
"""

import contextlib
import json
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from tracer.collector import uncollected
from tracer.errors import TracerError
from tracer.formats.nesting import too_deep
from tracer.formats.source import Source
from tracer.model import Run

_FORMATS = ("trace", "claude_code", "cassette", "atif", "conversation", "otel.reading")
_KINDS = "a trace, a conversation, a Claude Code transcript, a vcrpy cassette, OpenTelemetry spans or ATIF"
_PREAMBLE = 50
"""How many documents of unknown shape may come before the one that tells the format."""
_LIST_OF_MESSAGES = re.compile(r'\[\s*\{(?:(?!"messages").)*"role"', re.DOTALL)


class UnknownFormatError(TracerError):
    """The file is of no kind that can be imported."""


def read_runs(path: Path, *, mask: bool = True, on_growth: Callable[[Run], object] = lambda run: None) -> Iterator[Run]:
    """The runs in a file, masked and unchecked. Raises `TracerError` for the first problem, after all that is sound."""
    source, problems = Source(path, on_growth=lambda run, _: on_growth(run), mask=mask), list[str]()
    for family in read_families(source, problems):
        yield from family
    if problems:
        raise TracerError(problems[0])
    for warning in source.warnings:
        logging.getLogger("tracer").warning("tracer: %s", warning)


def read_families(source: Source, problems: list[str], share: tuple[int, int] = (0, 1)) -> Iterator[list[Run]]:
    """Runs that belong together, parents first. `share` is (k, n): every n-th family, from the k-th on.

    What cannot be read goes to `problems`, and does not stop what can. Raises `UnknownFormatError`.
    """
    builds = islice(_builds(source), share[0], None, share[1])
    with _noting(source, problems):
        while True:
            runs = []
            with uncollected():
                if (build := next(builds, None)) is None:
                    break
                with _noting(source, problems):
                    runs = _checked(build(), source)
            yield runs
    if source.damaged:
        (line, wanted), more = next(iter(source.damaged.items())), len(source.damaged) - 1
        problems.insert(0, f"{source.path}: line {line} is not {wanted}" + f", nor are {more} more" * bool(more))


def holds_many(path: Path) -> bool:
    """A guess at whether processes could share the reading of this file. It never parses a long document."""
    source = Source(path)
    with contextlib.suppress(UnknownFormatError), _noting(source, []):
        if source.has_lines():
            return bool(_recognise(source)[0].MANY)
        return (head := source.head()).startswith("[") and not _LIST_OF_MESSAGES.match(head)
    return False


def _builds(source: Source) -> Iterator[Callable[[], list[Run]]]:
    reader, documents = _recognise(source)
    yield from reader.read(source, documents)


def _recognise(source: Source) -> tuple[ModuleType, Iterator[Any]]:
    source.check_size()
    head = source.head()
    if head.startswith(("{", "[")):
        documents, seen = source.documents(), []
        for document in islice(documents, _PREAMBLE):
            seen.append(document)
            for reader in map(_reader, _FORMATS):
                if reader.recognises(document):
                    return reader, chain(seen, documents)
    elif (cassette := _reader("cassette")).looks_like_yaml(head):
        return cassette, cassette.yaml_documents(source)
    cause = "its JSON has another shape" if head.startswith(("{", "[")) else "it does not start with { or ["
    raise UnknownFormatError(f"{source.path} is not {_KINDS}: {cause}." if head else f"{source.path} is empty.")


def _reader(name: str) -> ModuleType:
    """Each is imported when its turn comes."""
    return import_module(f"{__name__}.{name}")


def _checked(runs: list[Run], source: Source) -> list[Run]:
    for run in runs:
        source.check_arguments(run)
    return runs


@contextlib.contextmanager
def _noting(source: Source, problems: list[str]) -> Iterator[None]:
    """Readers take the shape of their input on trust, so Python's own errors here mean that it has another."""
    place = source.path
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        problems.append(f"{place}: {getattr(error, 'strerror', None) or error}")
    except MemoryError:
        problems.append(f"{place}: there is not enough memory to read it")
    except json.JSONDecodeError as error:
        problems.append(f"{place}: line {error.lineno}, column {error.colno}: not JSON ({error.msg})")
    except UnicodeDecodeError as error:
        problems.append(f"{place}: byte {error.start} is not {error.encoding.upper()}. Save the file as UTF-8.")
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError) as error:
        line = f"line {source.line}: " if source.line > 1 else ""
        problems.append(f"{place}: {line}{_cause(error)}")


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):  # its own text quotes the input, which may hold a key
        first = error.errors()[0]
        return f"{error.title.lower()} field `{'.'.join(map(str, first['loc']))}`: {first['msg']}"
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, RecursionError):
        return str(too_deep())
    return str(error) if isinstance(error, ValueError) else f"a field has the wrong type ({error})"
