"""The handlers that feed the recorder."""

import asyncio
import json
import time
from collections.abc import Callable

from pydantic import ValidationError

from tracer.model import Decision
from tracer.proxy.http import Handler, Head, Request, Sink, Unreachable, UpstreamError, header_fields, refuse, respond
from tracer.record.exchange import Ending, Exchange
from tracer.record.recorder import Recorder
from tracer.wire import api_for

DECISIONS_PATH = "/_tracer/decisions"


class Tee(Sink):
    """Passes a response on, and hands the finished exchange to `submit`."""

    def __init__(self, inner: Sink, api: str, request: Request, submit: Callable[[Exchange], None]) -> None:
        super().__init__(inner)
        self.exchange = Exchange(api, request.target, request.fields, request.body, started_at=time.time())
        self._submit, self._clock = submit, time.perf_counter()

    def start(self, head: Head) -> None:
        self.inner.start(head)
        self.exchange.status, self.exchange.response_headers = head.status, header_fields(head.headers)
        self.exchange.first_byte_ms = (time.perf_counter() - self._clock) * 1000

    def write(self, data: bytes) -> None:
        self.inner.write(data)
        self.exchange.chunks.append(data)

    def end(self) -> None:
        self.finish("complete")
        self.inner.end()

    def finish(self, ending: Ending, error: str = "") -> None:
        exchange = self.exchange
        if exchange.duration_ms is None:
            exchange.ending, exchange.error = ending, error
            exchange.duration_ms = (time.perf_counter() - self._clock) * 1000
            self._submit(exchange)


def recorded(inner: Handler, recorder: Recorder) -> Handler:
    """Record the model calls that go through `inner`, and take clients' own decisions."""

    async def handle(request: Request, sink: Sink) -> None:
        if request.target.startswith("/_tracer/"):
            return _take_decision(request, sink, recorder)
        if (api := api_for(request.method, request.target)) is None:
            if "/count_tokens" in request.target:
                recorder.later(lambda tracker: tracker.count_tokens(request.fields))
            return await inner(request, sink)
        tee = Tee(sink, api.name, request, recorder.submit)
        try:
            return await inner(request, tee)
        except asyncio.CancelledError:
            tee.finish("hangup")
            raise
        except UpstreamError as error:
            tee.finish("unreachable" if isinstance(error, Unreachable) else "reset", str(error))
            raise
        finally:
            tee.finish("reset")

    return handle


def _take_decision(request: Request, sink: Sink, recorder: Recorder) -> None:
    if (request.method, request.target) != ("POST", DECISIONS_PATH):
        return refuse(sink, 404, "not_found_error", f"decisions go to POST {DECISIONS_PATH}")
    try:
        body = json.loads(request.body)
        decision = Decision(**{key: body[key] for key in ("call", "verdict", "rule", "reason") if key in body})
        if decision.call is None:
            raise ValueError("`call` is missing")
    except ValidationError as error:
        first = error.errors()[0]
        return refuse(sink, 400, "invalid_request_error", f"`{first['loc'][0]}`: {first['msg']}")
    except (ValueError, TypeError, RecursionError) as error:
        return refuse(sink, 400, "invalid_request_error", f"a decision is {{call, verdict, rule, reason}}: {error}")
    recorder.decide(decision)
    return respond(sink, 200, b"{}", {"content-type": "application/json"})
