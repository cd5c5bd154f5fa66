"""One connection from a client."""

import asyncio
import logging
from collections import deque
from typing import cast

import httptools

from tracer.proxy.access import objection
from tracer.proxy.http import HOP_BY_HOP, Handler, Head, Headers, Request, Sink, UpstreamError, header_fields, refuse

log = logging.getLogger("tracer")

LARGEST_REQUEST = 512 * 2**20
LARGEST_HEAD = 2**20
_UPGRADE_OFFER = (b"upgrade", b"http2-settings")


class Downstream(asyncio.Protocol, Sink):
    def __init__(self, handler: Handler, token: str | None, connections: set["Downstream"]) -> None:
        self._handler, self._token, self._connections = handler, token, connections
        self._parser = httptools.HttpRequestParser(self)
        self._requests: deque[tuple[Request, str | None, bool]] = deque()
        self.task: asyncio.Task[None] | None = None
        self._source: asyncio.ReadTransport | None = None
        self._tunnel: asyncio.WriteTransport | None = None
        self._pending: list[bytes] = []
        self._chunked = self._ended = self._bodiless = self._keep_alive = self._paused = False
        self._plain_head = b""
        """The last request's head without its offer to upgrade, to be read again."""
        self._incoming: Request | None = None
        """From when its head has been read until its body has."""
        self._objection: str | None = None
        self._received = 0
        self._target = b""
        self._headers: Headers = []
        self._body: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._loop = asyncio.get_running_loop()
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        if self.task is not None:
            self.task.cancel()

    def data_received(self, data: bytes) -> None:
        if self._tunnel is not None:
            if not self._tunnel.is_closing():
                self._tunnel.write(data)
            return
        self._received += len(data)
        if self._received > LARGEST_REQUEST:
            self._reject(413, f"the request is over {LARGEST_REQUEST >> 20} MB")
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._read_on(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._reject(400, "that is not an HTTP/1.1 request")
        if self._incoming is None and self._received > LARGEST_HEAD:
            self._reject(413, f"the request's headers are over {LARGEST_HEAD >> 20} MB")

    def pause_writing(self) -> None:
        self._paused = True
        if self._source is not None:
            self._source.pause_reading()

    def resume_writing(self) -> None:
        self._paused = False
        if self._source is not None:
            self._source.resume_reading()

    # The parser's callbacks.

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"expect" and value.lower() == b"100-continue":
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        else:
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        method, target = self._parser.get_method().decode(), self._target.decode("latin-1")
        self._incoming = Request(method, target, self._headers, b"", header_fields(self._headers))
        self._objection = objection(self._incoming, self._token)

    def on_body(self, piece: bytes) -> None:
        """A refused request's body is read, since clients send it all before they look for an answer, but not kept."""
        if self._objection is None:
            self._body.append(piece)

    def on_message_complete(self) -> None:
        request, target = cast(Request, self._incoming), self._target
        request.body = b"".join(self._body)
        self._incoming, self._target, self._headers, self._body, self._received = None, b"", [], [], 0
        upgrading = self._parser.should_upgrade()
        if upgrading and not request.is_websocket and request.method != "CONNECT":
            lines = [b"%s %s HTTP/1.1" % (request.method.encode(), target)]
            lines += [b": ".join(each) for each in request.headers if each[0].lower() not in _UPGRADE_OFFER]
            self._plain_head = b"\r\n".join(lines) + b"\r\n\r\n"
            return
        self._requests.append((request, self._objection, self._parser.should_keep_alive() and not upgrading))
        if self.task is None:
            self.task = self._loop.create_task(self._serve())

    # The sink.

    def start(self, head: Head) -> None:
        lines = [b"HTTP/1.1 %d %s" % (head.status, head.reason)]
        switching = head.status == 101
        sized = self._bodiless or switching or head.status in (204, 304)
        for name, value in head.headers:
            if (lower := name.lower()) not in HOP_BY_HOP or switching:
                lines.append(name + b": " + value)
                sized |= lower == b"content-length"
        self._chunked = not sized
        lines += [b"transfer-encoding: chunked"] * self._chunked
        lines += [b"connection: close"] * (not (self._keep_alive or switching))
        self._send(b"\r\n".join(lines) + b"\r\n\r\n")

    def write(self, data: bytes) -> None:
        if data and not self._bodiless:
            self._send(b"%x\r\n%s\r\n" % (len(data), data) if self._chunked else data)

    def end(self) -> None:
        if self._chunked:
            self._pending.append(b"0\r\n\r\n")
        self._ended = True
        self._flush()

    def fed_by(self, source: asyncio.ReadTransport | None) -> None:
        if self._paused and self._source is not None and not self._source.is_closing():
            self._source.resume_reading()
        self._source = source
        if self._paused:
            self.pause_writing()

    def tunnel(self, upstream: asyncio.WriteTransport) -> asyncio.ReadTransport:
        self._tunnel = upstream
        return self.transport

    def _read_on(self, rest: bytes) -> None:
        """The parser stops at any offer to upgrade, such as Java's to HTTP/2, even with the body still to come."""
        if head := self._plain_head:
            self._plain_head, self._parser = b"", httptools.HttpRequestParser(self)
            self.data_received(head + rest)

    def _send(self, data: bytes) -> None:
        """What one read from the upstream brought goes out in one write."""
        if not self._pending:
            self._loop.call_soon(self._flush)
        self._pending.append(data)

    def _flush(self) -> None:
        data, self._pending = b"".join(self._pending), []
        if data and not self.transport.is_closing():
            self.transport.write(data)

    async def _serve(self) -> None:
        while self._requests:
            request, refusal, self._keep_alive = self._requests.popleft()
            self._ended, self._bodiless = False, request.method == "HEAD"
            try:
                if refusal is None:
                    await self._handler(request, self)
                else:
                    refuse(self, 403, "permission_error", refusal)
            except UpstreamError:
                pass
            except Exception as error:
                log.warning("tracer: the proxy failed on a request with %s", type(error).__name__)
            if not (self._ended and self._keep_alive):
                # Every body has a length or is chunked, so closing before its end cannot pass for a clean end.
                self._flush()
                self.transport.close()
                break
        self.task = None

    def _reject(self, status: int, message: str) -> None:
        if self.task is None:
            self._keep_alive = False
            refuse(self, status, "request_too_large" if status == 413 else "invalid_request_error", message)
        self.transport.close()
