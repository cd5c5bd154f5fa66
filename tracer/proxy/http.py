"""What handlers are made of: a whole request goes in, and the response flows into a sink."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

Headers = list[tuple[bytes, bytes]]

HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"transfer-encoding", b"upgrade"}
)


def header_fields(headers: Headers) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode(errors="replace") for name, value in headers}


@dataclass(slots=True)
class Request:
    method: str
    target: str
    """The path and query."""
    headers: Headers = field(repr=False)
    body: bytes = field(repr=False)
    fields: dict[str, str] = field(repr=False)
    """The headers by lower-case name."""

    @property
    def is_websocket(self) -> bool:
        return self.method == "GET" and self.fields.get("upgrade", "").lower() == "websocket"


@dataclass(slots=True)
class Head:
    status: int
    headers: Headers
    reason: bytes = b""


class UpstreamError(Exception):
    """The upstream broke off. Let out of a handler, it breaks the client's connection."""


class Unreachable(UpstreamError):
    """No connection came about."""


class Sink:
    """Where a response goes. This base passes everything on, for a subclass to watch or hold back."""

    def __init__(self, inner: "Sink") -> None:
        self.inner = inner

    def start(self, head: Head) -> None:
        self.inner.start(head)

    def write(self, data: bytes) -> None:
        self.inner.write(data)

    def end(self) -> None:
        self.inner.end()

    def fed_by(self, source: asyncio.ReadTransport | None) -> None:
        """Name the connection to pause while the client is slow to read."""
        self.inner.fed_by(source)

    def tunnel(self, upstream: asyncio.WriteTransport) -> asyncio.ReadTransport:
        """After a 101: send all that the client says from now on to `upstream`. Gives the client's connection."""
        return self.inner.tunnel(upstream)


Handler = Callable[[Request, Sink], Awaitable[None]]
"""A handler that returns without ending the response breaks the connection. It is cancelled if the client leaves."""


def respond(sink: Sink, status: int, body: bytes, headers: Mapping[str, str]) -> None:
    lines = [(name.encode(), value.encode()) for name, value in {**headers, "content-length": str(len(body))}.items()]
    sink.start(Head(status, lines, next((each.phrase.encode() for each in HTTPStatus if each == status), b"")))
    sink.write(body)
    sink.end()


def refuse(sink: Sink, status: int, error_type: str, message: str) -> None:
    """An error of our own, in a shape that both vendors' SDKs print, and that they will not retry."""
    body = {"type": "error", "error": {"type": error_type, "message": f"tracer: {message}"}}
    respond(sink, status, json.dumps(body).encode(), {"content-type": "application/json", "x-should-retry": "false"})
