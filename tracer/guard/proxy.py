"""Guardrails and breakpoints as a handler of the proxy."""

import asyncio
import hashlib
import json
import logging
import time
from dataclasses import replace

from tracer.guard.breakpoints import Breaks
from tracer.guard.desk import Desk
from tracer.guard.holding import Hold
from tracer.guard.policy import Policy
from tracer.guard.review import Review
from tracer.guard.verdicts import CANNOT_JUDGE, Denied, cannot_judge
from tracer.guard.watch import Guard, Opened
from tracer.model import Attempt, Response, Turn
from tracer.proxy.http import Handler, Request, Sink, refuse
from tracer.proxy.recording import Tee
from tracer.record.exchange import RUN_HEADER
from tracer.record.reading import decoded
from tracer.record.recorder import Recorder
from tracer.text import one_line
from tracer.wire import Answer, Api, api_for
from tracer.wire.guarding import Edits, calls_started, edit_document, edit_stream, error_event, is_harmless

log = logging.getLogger("tracer")

PHASE_HEADER = "x-tracer-phase"
REMEMBER_SECONDS = 600
"""How long the same request counts as a retry of one that was denied."""


class Guarded:
    """A handler around one that records. Without a policy only breakpoints stop it; without a desk nobody answers."""

    def __init__(
        self, inner: Handler, recorder: Recorder, policy: Policy | None, breaks: Breaks, desk: Desk | None
    ) -> None:
        self._inner, self._has_policy = inner, policy is not None
        self._guard = Guard(policy or Policy.load({}), recorder)
        self._review = Review(self._guard, breaks, desk, has_policy=self._has_policy)
        self._denials: dict[bytes, tuple[float, str]] = {}

    async def __call__(self, request: Request, sink: Sink) -> None:
        if (api := api_for(request.method, request.target)) is None:
            return await self._pass_other(request, sink)
        if message := self._earlier_denial(request):
            return refuse(sink, 403, "permission_error", message)
        hold = Hold(sink, api)
        try:
            await self._exchange(api, request, hold)
        except Denied as denied:
            message = self._guard.masker.text(str(denied))
            if denied.decision.rule != CANNOT_JUDGE:  # a garbled answer may come out whole the next time
                self._denials[_retry_key(request)] = time.monotonic() + REMEMBER_SECONDS, message
            hold.refuse(message)
        finally:
            hold.stop()
        return None

    async def _pass_other(self, request: Request, sink: Sink) -> None:
        harmless = is_harmless(request.method, request.target) and not request.is_websocket
        if harmless or not self._has_policy or request.target.startswith("/_tracer/"):
            return await self._inner(request, sink)
        path = one_line(self._guard.masker.text(request.target.partition("?")[0]))
        message = f"{request.method} {path} was stopped by the rule cannot-judge: a policy cannot read this endpoint."
        log.warning("tracer: %s", message)
        return refuse(sink, 403, "permission_error", message)

    async def _exchange(self, api: Api, request: Request, hold: Hold) -> None:
        """Raises `Denied`. Whatever else goes wrong breaks the connection, with nothing released."""
        tee = Tee(hold, api.name, request, lambda _: None)
        try:
            opened = await asyncio.to_thread(self._guard.open, tee.exchange)
        except Exception as error:
            raise Denied(cannot_judge(f"The request cannot be read ({type(error).__name__}).")) from error
        if refusal := self._guard.admit(opened):
            raise Denied(refusal)
        try:
            await self._inner(_uncompressed(request), tee)
        except BaseException as error:
            tee.finish("hangup" if isinstance(error, asyncio.CancelledError) else "reset")
            self._guard.close(opened)
            raise
        try:
            rest = await self._judge(opened, hold, request.fields.get(PHASE_HEADER))
        except Denied:
            raise
        except Exception as error:
            raise self._unreadable(opened, f"Judging the answer failed with {type(error).__name__}.") from error
        if not hold.passing:
            hold.release(rest)

    async def _judge(self, opened: Opened, hold: Hold, phase: str | None) -> bytes:
        """What the client may have of the answer, beyond what it has."""
        step = await asyncio.to_thread(self._guard.close, opened)
        exchange, api = opened.exchange, opened.asked.api
        if hold.passing:
            return b""
        body = decoded(exchange.chunks, exchange.response_headers)
        if isinstance(step, Attempt) and step.failure == "stream_error" and hold.streaming:
            return error_event(api, api.write_error(step.error_type or "api_error", step.error))
        if not isinstance(step, Turn):
            raise self._unreadable(opened, f"The model's answer cannot be read ({getattr(step, 'failure', '')}).")
        is_stream = not body.lstrip().startswith(b"{")
        started = calls_started(api, body) if is_stream else 0
        others = [each for block in step.content if block.get("type") == "choice" for each in block["content"]]
        if started is None or started > step.call_count or any(each.get("type") == "tool_use" for each in others):
            raise self._unreadable(opened, "The answer has a garbled event, or calls outside its first choice.")
        self._guard.enter_phase(opened.watched, phase)
        if edits := await self._review.turn(opened, step):
            return self._edited(opened, body, hold.sent, edits, is_stream=is_stream)
        return body[hold.sent :]

    def _edited(self, opened: Opened, body: bytes, sent: int, edits: Edits, *, is_stream: bool) -> bytes:
        api = opened.asked.api

        def read(whole: bytes) -> Answer:
            return api.read_stream(whole) if is_stream else api.read_response(Response(200, {}, whole))

        document = edit_document(api, read(body).document or {}, edits)
        rest = edit_stream(api, body[sent:], Answer(document)) if is_stream else json.dumps(document).encode()
        content = api.read_reply(read(body[:sent] + rest).document or {}).content
        as_sent = [block.get("input") for block in content if block.get("type") == "tool_use"]
        if as_sent != [edits.get(place, each) for place, each in enumerate(opened.watched.arguments.values())]:
            raise self._unreadable(opened, "The edited arguments cannot be put into this kind of call.")
        return rest

    def _unreadable(self, opened: Opened, why: str) -> Denied:
        return Denied(self._guard.record(opened.watched, cannot_judge(why)))

    def _earlier_denial(self, request: Request) -> str | None:
        now = time.monotonic()
        while self._denials and self._denials[oldest := next(iter(self._denials))][0] < now:
            del self._denials[oldest]
        return self._denials.get(_retry_key(request), (0, None))[1] if self._denials else None


def _retry_key(request: Request) -> bytes:
    """Claude Code repeats a failed stream without streaming."""
    try:
        fields = json.loads(decoded([request.body], request.fields))
        body = json.dumps({**fields, "stream": None, "stream_options": None}, sort_keys=True).encode()
    except (ValueError, TypeError, RecursionError):
        body = request.body
    labels = [request.target.partition("?")[0], *(request.fields.get(name) for name in (RUN_HEADER, PHASE_HEADER))]
    return hashlib.sha256(repr(labels).encode() + body).digest()


def _uncompressed(request: Request) -> Request:
    headers = [each for each in request.headers if each[0].lower() != b"accept-encoding"]
    return replace(request, headers=[*headers, (b"accept-encoding", b"identity")])
