"""Connections to one upstream."""

import asyncio
import time
from typing import cast

import httptools

from tracer.proxy.dial import Address, dial, proxy_for
from tracer.proxy.http import HOP_BY_HOP, Head, Headers, Request, Sink, Unreachable, UpstreamError
from tracer.record.credentials import in_url

_IDLE_SECONDS = 4
"""Servers commonly close an idle connection after five."""
_CONNECT_SECONDS = 30
"""The only time limit. The client's own limit on connecting has been met, by us, so it cannot apply."""
_NOT_FORWARDED = HOP_BY_HOP | {b"host", b"content-length"}


class Upstream:
    def __init__(self, url: str, what: str = "The upstream") -> None:
        self.address = Address.of(url, what)
        self._proxy = proxy_for(self.address)
        self._idle: list[_Connection] = []
        self._secrets = {f"x-tracer-secret-{place}": each for place, each in enumerate(in_url(url.strip()))}
        if self.address.login:
            self._secrets["x-tracer-authorization"] = self.address.login.decode()

    async def send(self, request: Request, sink: Sink) -> None:
        """A handler. Nothing is ever sent twice: retrying is the client's business."""
        # An error can quote the credentials in our own URL. Among the fields, the recorder learns to mask them.
        request.fields.update(self._secrets)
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
        address, relay = self.address, None if self.address.secure else self._proxy
        target = address.path + request.target
        target = target if target.startswith("/") else f"/{target}"
        if address.query:
            target += ("&" if "?" in target else "?") + address.query
        opening = f"{request.method} {address if relay else ''}{target} HTTP/1.1\r\nHost: {address.authority}"
        lines = [opening.encode("latin-1")]
        if relay and relay.login:
            lines.append(b"Proxy-Authorization: " + relay.login)
        if request.is_websocket:
            lines += [b"Connection: Upgrade", b"Upgrade: websocket"]
        for name, value in request.headers:
            lower = name.lower()
            if lower not in _NOT_FORWARDED and not lower.startswith(b"x-tracer-"):
                lines.append(name + b": " + value)
        if address.login and "authorization" not in request.fields:
            lines.append(b"Authorization: " + address.login)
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
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await dial(_Connection, self.address, self._proxy)
        except OSError as error:
            way = "" if self._proxy is None else f" through {self._proxy}"
            raise Unreachable(f"cannot connect to {self.address}{way}: {str(error) or 'timed out'}") from error


class _Connection(asyncio.Protocol):
    """Hands the response to the sink from within the read callback, so that no task has to wake for a chunk."""

    def __init__(self) -> None:
        self.idle_since = 0.0
        self._sink: Sink | None = None
        self._client: asyncio.ReadTransport | None = None
        """Once the connection has become a WebSocket."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    async def exchange(self, head: bytes, request: Request, sink: Sink) -> bool:
        """Returns whether the connection can take another request."""
        if self.transport.is_closing():
            raise UpstreamError("the upstream closed the connection")
        self._done: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._sink, self._bodiless, self._may_switch = sink, request.method == "HEAD", request.is_websocket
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
        if self._client is not None:
            sink.write(data)
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if self._may_switch and isinstance(error, httptools.HttpParserUpgrade):
                self._client = sink.tunnel(self.transport)
                self._body.append(data[error.args[0] :])
            elif self._reusable is None:
                self._done.set_exception(UpstreamError(f"the upstream sent broken HTTP: {error}"))
            else:
                self._reusable = False
        if self._body:
            body, self._body = b"".join(self._body), []
            sink.write(body)
        if self._reusable is not None:
            sink.end()
            self._done.set_result(self._reusable)

    def pause_writing(self) -> None:
        if self._client is not None:
            self._client.pause_reading()

    def resume_writing(self) -> None:
        if self._client is not None:
            self._client.resume_reading()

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
        final = head.status >= 200 or (head.status == 101 and self._may_switch)
        if final and self._sink is not None and self._reusable is None:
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
