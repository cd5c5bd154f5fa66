"""Connections to one upstream."""

import asyncio
import ssl
import time
from base64 import b64encode
from functools import cache
from typing import cast
from urllib.parse import unquote, urlsplit

import httptools

from tracer.errors import TracerError
from tracer.proxy.http import HOP_BY_HOP, Head, Headers, Request, Sink, UpstreamError

_IDLE_SECONDS = 4
"""Servers commonly close an idle connection after five."""
_NOT_FORWARDED = HOP_BY_HOP | {b"host", b"content-length"}


@cache
def _tls() -> ssl.SSLContext:
    """The trust that the SDKs themselves would use."""
    import httpx2

    return httpx2.create_ssl_context()


class Upstream:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise TracerError("The upstream is not a valid URL.") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise TracerError("The upstream must be a URL that starts with http:// or https://.")
        self.secure = parts.scheme == "https"
        self.host, self.port = parts.hostname, port or (443 if self.secure else 80)
        self._authority = parts.netloc.rpartition("@")[2]
        self._prefix, self._query = parts.path.rstrip("/"), parts.query
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        self._login = None if parts.username is None else b"Basic " + b64encode(login.encode())
        self._idle: list[_Connection] = []

    def __str__(self) -> str:
        """Without the parts of a URL that can hold a credential."""
        return f"{'https' if self.secure else 'http'}://{self._authority}"

    async def send(self, request: Request, sink: Sink) -> None:
        """A handler. Nothing is ever sent twice: retrying is the client's business."""
        connection = self._reuse() or await self._connect()
        try:
            reusable = await connection.exchange(self._head(request), request, sink)
        except BaseException:
            connection.transport.abort()
            raise
        if reusable:
            self._idle.append(connection)
        else:
            connection.transport.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    def _head(self, request: Request) -> bytes:
        target = self._prefix + request.target
        if self._query:
            target += ("&" if "?" in target else "?") + self._query
        lines = [f"{request.method} {target} HTTP/1.1\r\nHost: {self._authority}".encode("latin-1")]
        for name, value in request.headers:
            lower = name.lower()
            if lower not in _NOT_FORWARDED and not lower.startswith(b"x-tracer-"):
                lines.append(name + b": " + value)
        if self._login and "authorization" not in request.fields:
            lines.append(b"Authorization: " + self._login)
        if request.body or "content-length" in request.fields:
            lines.append(b"Content-Length: %d" % len(request.body))
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _reuse(self) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing() and time.monotonic() - connection.idle_since < _IDLE_SECONDS:
                return connection
            connection.transport.close()
        return None

    async def _connect(self) -> "_Connection":
        loop = asyncio.get_running_loop()
        try:
            _, connection = await loop.create_connection(
                _Connection, self.host, self.port, ssl=_tls() if self.secure else None
            )
        except OSError as error:
            raise UpstreamError(f"cannot connect to {self}: {error}") from error
        return connection


class _Connection(asyncio.Protocol):
    """Hands the response to the sink from within the read callback, so that no task has to wake for a chunk."""

    def __init__(self) -> None:
        self.idle_since = 0.0
        self._sink: Sink | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    async def exchange(self, head: bytes, request: Request, sink: Sink) -> bool:
        """Returns whether the connection can take another request."""
        if self.transport.is_closing():
            raise UpstreamError("the upstream closed the connection")
        self._done: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._sink, self._bodiless = sink, request.method == "HEAD"
        self._parser = httptools.HttpResponseParser(self)
        self._headers: Headers = []
        self._reason = b""
        self._body: list[bytes] = []
        self._ends_at_close = False
        self._reusable: bool | None = None
        sink.fed_by(self.transport)
        try:
            self.transport.writelines((head, request.body))
            return await self._done
        finally:
            sink.fed_by(None)
            self._sink, self.idle_since = None, time.monotonic()

    def data_received(self, data: bytes) -> None:
        sink = self._sink
        if sink is None or self._done.done():
            self.transport.abort()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if self._reusable is None:
                self._done.set_exception(UpstreamError(f"the upstream sent broken HTTP: {error}"))
            else:
                self._reusable = False
        if self._body:
            body, self._body = b"".join(self._body), []
            sink.write(body)
        if self._reusable is not None:
            sink.end()
            self._done.set_result(self._reusable)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._sink is None or self._done.done():
            return
        if self._ends_at_close and exc is None:
            self._sink.end()
            self._done.set_result(False)
        else:
            self._done.set_exception(UpstreamError(f"the upstream closed the connection early ({exc or 'no error'})"))

    # The parser's callbacks.

    def on_status(self, piece: bytes) -> None:
        self._reason += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        head = Head(self._parser.get_status_code(), self._headers, self._reason)
        self._headers, self._reason = [], b""
        if head.status >= 200 and self._sink is not None and self._reusable is None:
            self._ends_at_close = not any(
                n.lower() in (b"content-length", b"transfer-encoding") for n, _ in head.headers
            )
            self._sink.start(head)
            if self._bodiless:
                self._reusable = False

    def on_body(self, piece: bytes) -> None:
        if self._reusable is None:
            self._body.append(piece)

    def on_message_complete(self) -> None:
        if self._parser.get_status_code() >= 200 and self._reusable is None:
            self._reusable = self._parser.should_keep_alive()
