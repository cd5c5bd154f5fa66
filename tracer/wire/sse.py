"""Server-sent events whose data is JSON."""

import json
import re
from collections.abc import Iterator

from tracer.jsonio import decode
from tracer.model import Json

STREAM_TYPE = "text/event-stream"

_data_lines = re.compile(r"^data(?:: ?(.*)|$)", re.MULTILINE).findall


def read_events(body: bytes) -> Iterator[tuple[str, Json | None]]:
    """Each event's raw data, and that data as an object if it is one. The last event needs no blank line.

    The body is whole, so it is split. httpx2's incremental `EventSource` takes three times as long, which more than
    doubles the cost of reading a streamed answer, and it drops the tail of a cut stream, which must still be masked.
    """
    for event in body.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").split("\n\n"):
        if lines := _data_lines(event):
            raw = "\n".join(lines)
            try:
                data = decode(raw)
            except (ValueError, RecursionError):
                data = None
            yield raw, data if isinstance(data, dict) else None


def write_event(data: Json, name: str | None = None) -> bytes:
    head = "" if name is None else f"event: {name}\n"
    return f"{head}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()
