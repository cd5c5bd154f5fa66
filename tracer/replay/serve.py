"""The engine over HTTP, for programs in any language."""

import json
import os
import time
from dataclasses import dataclass

from tracer.errors import TracerError
from tracer.model import Json, Response
from tracer.proxy.http import Handler, Head, Request, Sink, UpstreamError, header_fields, respond
from tracer.proxy.recording import Tee
from tracer.record.exchange import Exchange
from tracer.record.reading import decoded
from tracer.replay.answers import Served, not_recorded
from tracer.replay.engine import Engine
from tracer.replay.journal import Journal
from tracer.text import plural
from tracer.wire import Api, Params, api_for


def replaying(engine: Engine) -> Handler:
    async def handle(request: Request, sink: Sink) -> None:
        api = api_for(request.method, request.target)
        served = api and engine.answer(_exchange(api, request))
        _send(served or not_recorded(request.method, request.target.partition("?")[0]), sink)

    return handle


def recording(upstream: Handler, journal: Journal) -> Handler:
    """Forward, and keep the exchanges for a test's trace file."""

    async def handle(request: Request, sink: Sink) -> None:
        if (api := api_for(request.method, request.target)) is None:
            return await upstream(request, sink)
        tee = Tee(sink, api.name, request, journal.take)
        try:
            return await upstream(request, tee)
        finally:
            tee.finish("unreachable" if tee.exchange.status is None else "reset")

    return handle


def dummy_keys() -> dict[str, str]:
    """An SDK will not start without a key."""
    wanted = ["OPENAI_API_KEY", *(() if os.environ.get("ANTHROPIC_AUTH_TOKEN") else ["ANTHROPIC_API_KEY"])]
    return {name: os.environ.get(name) or "replay" for name in wanted}


def forking(engine: Engine, turn: int, upstream: Handler) -> Handler:
    """Replay the turns before `turn`, and forward every request after them."""
    tape, main = engine.tape, engine.tape.main
    if not 1 <= turn <= main.turn_count + 1:
        raise TracerError(f"--at takes 1 to {main.turn_count + 1}: the run has {plural(main.turn_count, 'turn')}.")
    first_live = next((entry for entry in tape.entries if entry.run is main and entry.step.turn >= turn), None)
    if first_live is not None:
        tape.keep([entry for entry in tape.entries if entry is not first_live and not entry.follows(first_live)])
    engine.goes_on = True
    threads = _Threads()

    async def handle(request: Request, sink: Sink) -> None:
        if (api := api_for(request.method, request.target)) is None:
            return await upstream(request, sink)
        served = engine.answer(_exchange(api, request))
        if served is not None:
            threads.remember(api, request, served.response)
            return _send(served, sink)
        whole = threads.made_whole(api, request)
        if whole is None:
            return await upstream(request, sink)

        def remember(exchange: Exchange) -> None:
            body = decoded(exchange.chunks, exchange.response_headers)
            threads.remember(api, request, Response(exchange.status or 0, exchange.response_headers, body), live=True)

        return await upstream(whole, Tee(sink, api.name, request, remember))

    return handle


@dataclass(slots=True)
class _Thread:
    """One exchange of a history, kept as bytes until a request turns out to need it."""

    request: Request
    before: "_Thread | None"
    answer: list[Json]


class _Threads:
    """The histories that the real server never saw, in the program's own words: a trace has its secrets masked."""

    def __init__(self) -> None:
        self._held: dict[str | None, _Thread] = {}

    def remember(self, api: Api, request: Request, response: Response | None, live: bool = False) -> None:
        answer = response and api.read_response(response)
        if not answer or answer.failure or answer.document is None:
            return
        reply, meaning = api.read_reply(answer.document), api.read_params(_split(api, request)[0])
        thread = _Thread(request, self._continued(meaning), reply.messages)
        # The server knows a live answer by its id, but a conversation of its own still lacks the replayed turns.
        for key in filter(None, (meaning.conversation, None if live else reply.id)):
            self._held[key] = thread

    def made_whole(self, api: Api, request: Request) -> Request | None:
        """The request with its full history, if it leans on a replayed answer."""
        try:
            params, messages = _split(api, request)
            thread = self._continued(api.read_params(params))
        except (ValueError, TypeError, AttributeError):
            return None  # the server will say what is wrong with it
        if thread is None:
            return None
        while thread is not None:
            first, sent = _split(api, thread.request)
            messages[:0], thread = [*sent, *thread.answer], thread.before
        body = json.dumps(api.whole_request(params, first, messages)).encode()
        headers = [each for each in request.headers if each[0].lower() not in (b"content-length", b"content-encoding")]
        headers.append((b"content-length", b"%d" % len(body)))
        return Request(request.method, request.target, headers, body, header_fields(headers))

    def _continued(self, meaning: Params) -> _Thread | None:
        return self._held.get(meaning.previous_id or meaning.conversation) if meaning.server_held else None


def _split(api: Api, request: Request) -> tuple[Json, list[Json]]:
    return api.split_request(json.loads(decoded([request.body], request.fields)))


def _exchange(api: Api, request: Request) -> Exchange:
    return Exchange(api.name, request.target, request.fields, request.body, started_at=time.time())


def _send(served: Served, sink: Sink) -> None:
    response = served.response
    if response is not None and not served.broken:
        return respond(sink, response.status, response.body, served.headers)
    if response is not None:
        sink.start(Head(response.status, [(name.encode(), value.encode()) for name, value in served.headers.items()]))
        sink.write(response.body)
    raise UpstreamError("the connection broke, as the replay has it")
