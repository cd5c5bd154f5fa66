"""Holding an answer back from the client: its words flow on, and all else waits for the verdict."""

import asyncio
import json
import re

from tracer.proxy.http import Head, Sink, header_fields, refuse
from tracer.wire import Api
from tracer.wire.guarding import error_event, is_only_words, keep_alive
from tracer.wire.sse import STREAM_TYPE

KEEP_ALIVE_SECONDS = 5.0
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_ABOUT_THE_BYTES = (b"content-length", b"content-encoding")


class Hold(Sink):
    """Nothing that it holds goes out unless `release` is called."""

    def __init__(self, inner: Sink, api: Api) -> None:
        super().__init__(inner)
        self.head: Head | None = None
        self.streaming = self.passing = False
        self.sent = 0
        """How many bytes of the body have gone out."""
        self._api = api
        self._buffer = bytearray()
        self._flowing = False
        self._timer: asyncio.TimerHandle | None = None

    def start(self, head: Head) -> None:
        self.head, fields = head, header_fields(head.headers)
        if head.status >= 400:
            self.passing = True
            self.inner.start(head)
        elif head.status < 300 and STREAM_TYPE in fields.get("content-type", ""):
            # We asked for no compression. A stream that has some all the same is held whole.
            self.streaming, self._flowing = True, fields.get("content-encoding", "identity") == "identity"
            self.inner.start(_plain(head))
            self._keep_alive(first=True)

    def write(self, data: bytes) -> None:
        if self.passing:
            self.inner.write(data)
        elif self._flowing:
            searched = max(0, len(self._buffer) - 3)
            self._buffer += data
            passed = 0
            for end in [match.end() for match in _EVENT_END.finditer(self._buffer, searched)]:
                if not self._is_only_words(bytes(self._buffer[passed:end])):
                    self._flowing = False
                    break
                passed = end
            self.inner.write(bytes(self._buffer[:passed]))
            del self._buffer[:passed]
            self.sent += passed

    def end(self) -> None:
        if self.passing:
            self.inner.end()

    def release(self, rest: bytes) -> None:
        """Send what has not gone out yet, free of any content encoding."""
        assert self.head is not None
        if not self.streaming:
            self.inner.start(_plain(self.head, (b"content-length", b"%d" % len(rest))))
        self.inner.write(rest)
        self.inner.end()

    def refuse(self, message: str) -> None:
        if not self.streaming:
            return refuse(self.inner, 403, "permission_error", message)
        return self.release(error_event(self._api, self._api.write_error("permission_error", f"tracer: {message}")))

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _keep_alive(self, *, first: bool = False) -> None:
        if not (first or self._flowing):
            self.inner.write(keep_alive(self._api))
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._keep_alive)

    def _is_only_words(self, event: bytes) -> bool:
        lines = [line for line in event.splitlines() if line and not line.startswith(b":")]
        data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:"))
        try:
            return not lines or is_only_words(self._api, json.loads(data))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return False


def _plain(head: Head, *more: tuple[bytes, bytes]) -> Head:
    headers = [(name, value) for name, value in head.headers if name.lower() not in _ABOUT_THE_BYTES]
    return Head(head.status, [*headers, *more], head.reason)
