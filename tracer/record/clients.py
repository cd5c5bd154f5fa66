"""Recording inside the agent's process, by watching an SDK client's HTTP traffic."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar, cast

import anthropic
import httpx2

from tracer.errors import TracerError
from tracer.record.exchange import Ending, Exchange
from tracer.wire import api_for

Client = TypeVar("Client")
Sink = Callable[[Exchange], None]


class Watcher:
    """Hands each exchange of the clients that it wraps to a sink."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.unfinished: set[_Watch] = set()

    def wrap(self, client: Client) -> Client:
        if not hasattr(client, "with_middleware"):
            raise TracerError(f"wrap() takes an anthropic client, not {type(client).__name__}.")
        sdk = cast(Any, client)
        if any(isinstance(each, _Middleware) and each.watcher is self for each in sdk.middleware):
            return client
        return cast(Client, sdk.with_middleware(_Middleware(self)))

    def close(self) -> None:
        """Keep what arrived of streams that were never read to their end."""
        for watch in list(self.unfinished):
            watch.end("hangup")


class _Watch:
    """One attempt, from the request to the end of the body."""

    def __init__(self, watcher: Watcher, api: str) -> None:
        self._watcher, self._clock = watcher, time.perf_counter()
        self.exchange = Exchange(api, "", {}, b"", started_at=time.time())

    def answered(self, response: httpx2.Response) -> None:
        exchange = self.exchange
        self._sent(response.request)
        exchange.status, exchange.response_headers = response.status_code, dict(response.headers.items())
        if response.is_closed:
            exchange.response_headers.pop("content-encoding", None)
            exchange.chunks.append(response.content)
            self.end("complete")
        else:
            exchange.first_byte_ms = self._elapsed()
            response.stream = _Tee(response.stream, self)

    def failed(self, error: Exception) -> None:
        if isinstance(error, anthropic.APIConnectionError):
            self._sent(error.request)
            self.end("unreachable", error.__cause__ or error)

    def end(self, ending: Ending, error: BaseException | None = None) -> None:
        try:
            self._watcher.unfinished.remove(self)
        except KeyError:
            return
        exchange = self.exchange
        exchange.ending, exchange.duration_ms = ending, self._elapsed()
        exchange.error = "" if error is None else f"{type(error).__name__}: {error}"
        self._watcher.sink(exchange)

    def _sent(self, request: httpx2.Request) -> None:
        exchange = self.exchange
        exchange.url, exchange.request_headers = str(request.url), dict(request.headers.items())
        exchange.request_body = request.content
        self._watcher.unfinished.add(self)

    def _elapsed(self) -> float:
        return (time.perf_counter() - self._clock) * 1000


class _Tee(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, source: Any, watch: _Watch) -> None:
        self._source, self._watch = source, watch

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._source:
                self._watch.exchange.chunks.append(chunk)
                yield chunk
        except Exception as error:
            self._watch.end("reset", error)
            raise
        self._watch.end("complete")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._source:
                self._watch.exchange.chunks.append(chunk)
                yield chunk
        except Exception as error:
            self._watch.end("reset", error)
            raise
        self._watch.end("complete")

    def close(self) -> None:
        self._watch.end("hangup")
        self._source.close()

    async def aclose(self) -> None:
        self._watch.end("hangup")
        await self._source.aclose()


class _Middleware(anthropic.Middleware):
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    def handle(self, request: anthropic.APIRequest, call_next: anthropic.CallNext) -> Any:
        if (watch := self._watch(request)) is None:
            return call_next(request)
        try:
            reply = call_next(request)
        except Exception as error:
            watch.failed(error)
            raise
        watch.answered(reply.http_response)
        return reply

    async def handle_async(self, request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
        if (watch := self._watch(request)) is None:
            return await call_next(request)
        try:
            reply = await call_next(request)
        except Exception as error:
            watch.failed(error)
            raise
        watch.answered(reply.http_response)
        return reply

    def _watch(self, request: anthropic.APIRequest) -> _Watch | None:
        api = api_for(request.method.upper(), request.path)
        return None if api is None else _Watch(self.watcher, api.name)
