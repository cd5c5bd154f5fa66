"""Recording inside the agent's process, by watching an SDK client's HTTP traffic."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from tracer.errors import TracerError
from tracer.record.exchange import LABEL_PREFIX, Ending, Exchange
from tracer.wire import APIS, api_for

Client = TypeVar("Client")
Sink = Callable[[Exchange], None]

# By name, because an OpenAI client can send through either httpx2 or httpx.
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol")
_GAVE_UP = ("ReadTimeout", "WriteTimeout")


class Watcher:
    """Hands each exchange of the clients that it wraps to a sink, in the caller's own thread."""

    def __init__(self, sink: Sink, gate: Sink | None = None) -> None:
        """`gate` sees each request before it is sent, and can stop it by raising."""
        self.sink, self.gate = sink, gate
        self.unfinished: set[Watch] = set()

    def wrap(self, client: Client) -> Client:
        sdk = cast(Any, client)
        packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
        if "anthropic" in packages and hasattr(client, "with_middleware"):
            from tracer.record.clients_anthropic import watched

            return cast(Client, watched(sdk, self))
        if "openai" in packages and hasattr(client, "with_options"):
            http = sdk._client  # OpenAI has no middleware, and no public name for its HTTP client
            if getattr(http, "watcher", None) is self:
                return client
            kind = _AsyncHttpClient if hasattr(http, "aclose") else _HttpClient
            return cast(Client, sdk.with_options(http_client=kind(http, self)))
        raise TracerError(f"wrap() takes an anthropic or openai client, not {type(client).__name__}.")

    def close(self) -> None:
        """Keep what arrived of streams that were never read to their end."""
        for watch in list(self.unfinished):
            watch.end("hangup")


class Watch:
    """One attempt, from the request to the end of the body."""

    def __init__(self, watcher: Watcher, api: str, headers: Mapping[str, Any]) -> None:
        self._watcher, self._clock = watcher, time.perf_counter()
        self.labels = {k: v for k, v in headers.items() if k.lower().startswith(LABEL_PREFIX) and isinstance(v, str)}
        self.exchange = Exchange(api, "", {}, b"", started_at=time.time())

    def asking(self, url: object, headers: Mapping[str, Any], body: bytes) -> None:
        exchange, given = self.exchange, (*headers.items(), *self.labels.items())
        exchange.url, exchange.request_body = str(url), body
        exchange.request_headers = {name.lower(): value for name, value in given if isinstance(value, str)}

    def answered(self, response: Any) -> None:
        exchange = self.exchange
        self._watcher.unfinished.add(self)
        exchange.status, exchange.response_headers = response.status_code, dict(response.headers.items())
        if response.is_closed:
            exchange.response_headers.pop("content-encoding", None)
            exchange.chunks.append(response.content)
            self.end("complete")
        else:
            exchange.first_byte_ms = self._elapsed()
            response.stream = _Tee(response.stream, self)

    def received(self, chunk: bytes) -> None:
        """A client that has the last event may go on to its next request, or exit, with the stream still open."""
        if self.exchange.duration_ms is None:
            self.exchange.chunks.append(chunk)
            if APIS[self.exchange.api].last_event in chunk and chunk.endswith(b"\n\n"):
                self.end("complete")

    def failed(self, error: BaseException) -> None:
        self._watcher.unfinished.add(self)
        self.broke(error)

    def broke(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # cancelled, interrupted, or dropped half read
            return self.end("hangup")
        if type(error).__module__.startswith("anthropic"):
            error = error.__cause__ or error
        name = type(error).__name__
        ending: Ending = "unreachable" if name in _NEVER_CONNECTED else "hangup" if name in _GAVE_UP else "reset"
        return self.end(ending, f"{name}: {error}")

    def end(self, ending: Ending, error: str = "") -> None:
        try:
            self._watcher.unfinished.remove(self)
        except KeyError:
            return
        exchange = self.exchange
        exchange.ending, exchange.duration_ms, exchange.error = ending, self._elapsed(), error
        self._watcher.sink(exchange)

    def _elapsed(self) -> float:
        return (time.perf_counter() - self._clock) * 1000


class _StandIn:
    """Passes for the object behind it, also to the SDKs' `isinstance` checks."""

    def __init__(self, real: Any) -> None:
        self._real = real

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._real.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Tee(_StandIn):
    def __init__(self, real: Any, watch: Watch) -> None:
        super().__init__(real)
        self._watch = watch

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._real:
                self._watch.received(chunk)
                yield chunk
        except BaseException as error:
            self._watch.broke(error)
            raise
        self._watch.end("complete")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._real:
                self._watch.received(chunk)
                yield chunk
        except BaseException as error:
            self._watch.broke(error)
            raise
        self._watch.end("complete")

    def close(self) -> None:
        self._watch.end("hangup")
        self._real.close()

    async def aclose(self) -> None:
        self._watch.end("hangup")
        await self._real.aclose()


class _WatchedHttpClient(_StandIn):
    def __init__(self, real: Any, watcher: Watcher) -> None:
        super().__init__(real)
        self.watcher = watcher

    def _begin(self, request: Any) -> Watch | None:
        api = api_for(request.method, request.url.path)
        watch = Watch(self.watcher, "" if api is None else api.name, request.headers)
        for name in watch.labels:
            del request.headers[name]
        if api is None:
            return None
        watch.asking(request.url, request.headers, request.read())
        if self.watcher.gate is not None:
            self.watcher.gate(watch.exchange)
        return watch


class _HttpClient(_WatchedHttpClient):
    def send(self, request: Any, **options: Any) -> Any:
        if (watch := self._begin(request)) is None:
            return self._real.send(request, **options)
        try:
            response = self._real.send(request, **options)
        except BaseException as error:
            watch.failed(error)
            raise
        watch.answered(response)
        return response


class _AsyncHttpClient(_WatchedHttpClient):
    async def send(self, request: Any, **options: Any) -> Any:
        if (watch := self._begin(request)) is None:
            return await self._real.send(request, **options)
        try:
            response = await self._real.send(request, **options)
        except BaseException as error:
            watch.failed(error)
            raise
        watch.answered(response)
        return response
