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
from tracer.guard.verdicts import Denied, cannot_judge, unreadable_request
from tracer.guard.watch import Guard, Opened
from tracer.model import Attempt, Decision, Response, Turn
from tracer.proxy.http import Handler, Request, Sink, refuse
from tracer.proxy.recording import Tee
from tracer.record.exchange import RUN_HEADER
from tracer.record.reading import decoded
from tracer.record.recorder import Recorder
from tracer.text import one_line
from tracer.wire import Answer, Api, api_for
from tracer.wire.guarding import Edits, calls_of, edit_document, edit_stream, error_event, is_harmless, shows_only

log = logging.getLogger("tracer")

PHASE_HEADER = "x-tracer-phase"
REMEMBER_SECONDS = 600
"""How long the same request counts as a retry of one that was denied."""


class _NoAnswer(Denied):
    """The upstream's answer was cut or garbled. A retry may get a whole one, so this denial is not remembered."""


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
            if not isinstance(denied, _NoAnswer):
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
            raise Denied(unreadable_request(error)) from error
        if refusal := await asyncio.to_thread(self._guard.admit, opened):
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
            raise Denied(self._unjudged(opened, f"Judging the answer failed with {type(error).__name__}.")) from error
        if not hold.passing:
            hold.release(rest)

    async def _judge(self, opened: Opened, hold: Hold, phase: str | None) -> bytes:
        """What the client may have of the answer, beyond what it has."""
        if hold.passing:
            await asyncio.to_thread(self._guard.close, opened)
            return b""
        body, decisions = await asyncio.to_thread(self._by_policy, opened, phase)
        step, api = opened.step, opened.asked.api
        if isinstance(step, Attempt) and step.failure == "stream_error" and hold.streaming:
            return error_event(api, api.write_error(step.error_type or "api_error", step.error))
        if not isinstance(step, Turn):
            why = f"The model's answer cannot be read ({getattr(step, 'failure', '')})."
            raise _NoAnswer(self._unjudged(opened, why))
        if edits := await self._review.settle(opened, step, decisions):
            return self._edited(opened, body, hold.sent, edits)
        return body[hold.sent :]

    def _by_policy(self, opened: Opened, phase: str | None) -> tuple[bytes, list[Decision]]:
        """The answer's body and the decisions on it, in one go: another answer in this run must not come between."""
        with self._guard.lock:
            if not isinstance(step := self._guard.close(opened), Turn):
                return b"", []
            body, content = decoded(opened.exchange.chunks, opened.exchange.response_headers), opened.reply.content
            if any(calls_of(block["content"]) for block in content if block.get("type") == "choice"):
                raise Denied(self._unjudged(opened, "The answer has calls outside its first choice."))
            if _is_stream(body) and not shows_only(opened.asked.api, body, calls_of(content)):
                raise Denied(self._unjudged(opened, "The stream has a garbled event, or disagrees with itself."))
            self._guard.enter_phase(opened.watched, phase)
            return body, self._review.by_policy(opened, step)

    def _edited(self, opened: Opened, body: bytes, sent: int, edits: Edits) -> bytes:
        api, is_stream = opened.asked.api, _is_stream(body)

        def read(whole: bytes) -> Answer:
            return api.read_stream(whole) if is_stream else api.read_response(Response(200, {}, whole))

        document = edit_document(api, read(body).document or {}, edits)
        rest = edit_stream(api, body[sent:], Answer(document)) if is_stream else json.dumps(document).encode()
        content = api.read_reply(read(body[:sent] + rest).document or {}).content
        as_sent = [call.get("input") for call in calls_of(content)]
        if as_sent != [edits.get(place, each) for place, each in enumerate(opened.arguments.values())]:
            raise Denied(self._unjudged(opened, "The edited arguments cannot be put into this kind of call."))
        return rest

    def _unjudged(self, opened: Opened, why: str) -> Decision:
        return self._guard.record(opened.watched, cannot_judge(why))

    def _earlier_denial(self, request: Request) -> str | None:
        now = time.monotonic()
        while self._denials and self._denials[oldest := next(iter(self._denials))][0] < now:
            del self._denials[oldest]
        return self._denials.get(_retry_key(request), (0, None))[1] if self._denials else None


def _is_stream(body: bytes) -> bool:
    return not body.lstrip().startswith(b"{")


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
