"""Reading and writing files. A format is recognised from the content, never from the name."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tracer.errors import TracerError
from tracer.formats import conversation, trace
from tracer.model import Run

_SPACE = re.compile(r"\s*")


def read_runs(path: Path) -> Iterator[Run]:
    """The runs in a file, masked and without findings."""
    try:
        documents = _documents(path)
        first = list(islice(documents, 1))
        documents = chain(first, documents)
        if first and trace.recognises(first[0]):
            yield from trace.read(documents)
        else:
            yield from conversation.read(documents, path)
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise TracerError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _documents(path: Path) -> Iterator[Any]:
    """JSON values one after another, which covers JSON Lines and pretty-printed files alike."""
    data = path.read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    decoder, place = json.JSONDecoder(), 0
    while (place := _SPACE.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        document, place = decoder.raw_decode(text, place)
        yield document
