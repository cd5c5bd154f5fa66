"""Server-sent events whose data is JSON."""

import json
from collections.abc import Iterator

from tracer.model import Json

STREAM_TYPE = "text/event-stream"


def read_events(body: bytes) -> Iterator[tuple[str, Json | None]]:
    """Each event's raw data, and that data as an object if it is one. The last event needs no blank line."""
    import httpx2

    response = httpx2.Response(
        200,
        headers={"content-type": STREAM_TYPE},
        content=body + b"\n\n",
        request=httpx2.Request("POST", "/"),
    )
    for event in httpx2.EventSource(response, max_event_size=None):
        try:
            data = json.loads(event.data)
        except (ValueError, RecursionError):
            data = None
        yield event.data, data if isinstance(data, dict) else None


def write_event(data: Json, name: str | None = None) -> bytes:
    head = "" if name is None else f"event: {name}\n"
    return f"{head}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()
