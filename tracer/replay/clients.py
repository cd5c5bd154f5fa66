"""Real SDK clients whose requests never leave the process."""

import contextlib
import importlib
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import httpx2

from tracer.errors import TracerError
from tracer.jsonio import encode
from tracer.model import Exchanged, Run
from tracer.proxy.http import header_fields
from tracer.record.exchange import Exchange
from tracer.replay.answers import not_recorded
from tracer.replay.content import Terms
from tracer.replay.engine import RETRY_HEADER, Engine
from tracer.replay.journal import Journal
from tracer.wire import APIS, api_for, request_body

_CLASSES = {"anthropic": "Anthropic", "openai": "OpenAI"}
_METHODS = {"anthropic": "messages", "openai-chat": "chat.completions", "openai-responses": "responses"}
_MOST_DEPARTURES = 50


class Abandoned(BaseException):
    """Ends an agent that catches every exception and tries again for ever."""


class _Broken(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, body: bytes) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        yield self._body
        raise httpx2.RemoteProtocolError("the connection broke, as the replay has it")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


@lru_cache(maxsize=8)
def _telling(headers: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    """A client sends the same headers each time, and most of them only describe its platform."""
    fields = header_fields(list(headers))
    return {name: fields[name] for name in fields if name == RETRY_HEADER or not name.startswith("x-stainless-")}


def transport(engine: Engine) -> httpx2.MockTransport:
    def handle(request: httpx2.Request) -> httpx2.Response:
        if len(engine.departures) >= _MOST_DEPARTURES:
            raise Abandoned
        path = request.url.path
        if (api := api_for(request.method, path)) is None:
            served = not_recorded(request.method, path)
        else:
            headers = _telling(tuple([each for each in request.headers.raw if each[0] != b"Content-Length"]))
            answered = engine.answer(Exchange(api.name, path, headers, request.content, started_at=time.time()))
            assert answered is not None
            served = answered
        if (response := served.response) is None:
            raise httpx2.ConnectError("the connection failed, as the replay has it", request=request)
        stream = _Broken(response.body) if served.broken else httpx2.ByteStream(response.body)
        return httpx2.Response(response.status, headers=served.headers, stream=stream)

    return httpx2.MockTransport(handle)


def sdk_of(runs: Sequence[Run]) -> str:
    steps = (step for run in runs for step in run.steps if isinstance(step, Exchanged))
    return next((APIS[step.request.api].provider for step in steps), "anthropic")


def sdk_class(sdk: str, is_async: bool) -> Any:
    if sdk not in _CLASSES:
        raise TracerError(f"sdk= is {' or '.join(map(repr, _CLASSES))}, not {sdk!r}.")
    try:
        return getattr(importlib.import_module(sdk), "Async" * is_async + _CLASSES[sdk])
    except ModuleNotFoundError as error:
        raise TracerError(f"This trace needs the {sdk} package. Install it, or choose another with sdk=.") from error


def reporting_to(journal: Journal, client_class: Any, **members: Any) -> Any:
    """`tracer.record()` hands a guardrail's decisions to `tracer_decide`. On the class, it outlives `copy()`."""
    return type(client_class.__name__, (client_class,), {"tracer_decide": staticmethod(journal.decide), **members})


def replaying_client(engine: Engine, sdk: str | None, is_async: bool, options: dict[str, Any]) -> Any:
    # A failed connection has no header to cut the wait short with, so the SDK's own back-off is replaced.
    client_class = reporting_to(
        engine.journal,
        sdk_class(sdk or sdk_of(engine.tape.runs), is_async),
        _calculate_retry_timeout=lambda *_, **__: 0,
    )
    http_class = httpx2.AsyncClient if is_async else httpx2.Client
    # The base URL is a closed port, in case the agent copies the client and gives it another transport.
    defaults = {"api_key": "replay", "base_url": "http://127.0.0.1:0", "max_retries": max(2, engine.tape.most_retries)}
    return client_class(**{**defaults, **options}, http_client=http_class(transport=transport(engine), trust_env=False))


def resend(engine: Engine) -> None:
    """Send each recorded request through its SDK, and have the SDK parse the answer."""
    clients: dict[str, Any] = {}
    for entry in engine.tape.entries:
        step = entry.step
        api, body = APIS[step.request.api], request_body(entry.run, step)
        if not entry.terms.whole:
            entry.terms = Terms({}, [], whole=False)  # an import has no request to send them in
        if api.provider not in clients:
            clients[api.provider] = replaying_client(engine, api.provider, False, {"max_retries": 0, "timeout": 60})
        create = attrgetter(_METHODS[api.name])(clients[api.provider]).create
        required: dict[str, Any] = {"model": step.model or "unknown", api.history_field: []}
        required |= {"max_tokens": 1024} if api.provider == "anthropic" else {}
        absent = dict.fromkeys(required.keys() - body.keys())  # the SDK wants them, and a null is not compared
        stream = bool(body.get("stream"))
        error = importlib.import_module(api.provider).APIError
        with contextlib.suppress(*((error, httpx2.TransportError) if step.failed else ())):
            try:
                answer = create(**required, stream=stream, extra_body={**absent, **body})
            except UnicodeEncodeError:  # half an emoji, which other clients send and Python's SDKs cannot encode
                clients[api.provider].post(api.path, cast_to=httpx2.Response, content=encode(body))
                continue
            if stream:
                list(answer)
