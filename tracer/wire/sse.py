"""Server-sent events whose data is JSON."""

import json
import re
from collections.abc import Iterator

import msgspec

from tracer.model import Json

STREAM_TYPE = "text/event-stream"

_data_lines = re.compile(r"^data(?:: ?(.*)|$)", re.MULTILINE).findall


def read_events(body: bytes) -> Iterator[tuple[str, Json | None]]:
    """Each event's raw data, and that data as an object if it is one. The last event needs no blank line.

    The body is whole, so it is split and not fed to an incremental parser, which is several times slower.
    """
    for event in body.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").split("\n\n"):
        if lines := _data_lines(event):
            raw = "\n".join(lines)
            try:
                data = msgspec.json.decode(raw)
            except (ValueError, RecursionError):
                data = _leniently(raw)
            yield raw, data if isinstance(data, dict) else None


def _leniently(raw: str) -> object:
    """The SDKs accept NaN and lone surrogates, which msgspec does not."""
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return None


def write_event(data: Json, name: str | None = None) -> bytes:
    head = "" if name is None else f"event: {name}\n"
    return f"{head}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()
