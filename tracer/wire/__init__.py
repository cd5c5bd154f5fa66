"""Each provider's format, known here and nowhere else."""

from tracer.model import Attempt, Exchanged, Json, Run, Turn
from tracer.wire.anthropic import ANTHROPIC
from tracer.wire.api import Answer, Api, Bill, Params, Reply, WireError, WireMessage
from tracer.wire.openai_chat import CHAT
from tracer.wire.openai_responses import RESPONSES

__all__ = [
    "ANTHROPIC",
    "APIS",
    "CHAT",
    "RESPONSES",
    "Answer",
    "Api",
    "Bill",
    "Params",
    "Reply",
    "WireError",
    "WireMessage",
    "answer_of",
    "api_for",
    "request_body",
]

APIS: dict[str, Api] = {api.name: api for api in (ANTHROPIC, CHAT, RESPONSES)}


def api_for(method: str, path: str) -> Api | None:
    """The API that a request calls, if it asks a model for an answer. `path` may have a query."""
    if method != "POST":
        return None
    path = path.partition("?")[0].rstrip("/")
    return next((api for api in APIS.values() if path.endswith(api.path)), None)


def answer_of(step: Exchanged, api: Api | None = None) -> Answer:
    """What a provider would have sent for a turn or attempt that has no wire bytes. By default, in its own API."""
    api = api or APIS[step.request.api]
    reply = Reply(content=step.content, model=step.model, usage=step.usage)
    if isinstance(step, Turn):
        reply.id, reply.stop_reason = step.response_id or f"turn_{step.turn}", step.stop_reason
    if not isinstance(step, Attempt):
        return Answer(api.write_reply(reply))
    told = step.failure in ("http_error", "stream_error")
    return Answer(
        failure=step.failure, error=api.write_error(step.error_type or "api_error", step.error) if told else None
    )


def request_body(run: Run, step: Exchanged) -> Json:
    """The request behind a turn or attempt, equal as JSON to what was sent apart from masked secrets."""
    history = run.history(step)
    sent = step.request.sent
    on_wire = history if sent is None else history[len(history) - sent :]
    return APIS[step.request.api].join_request(step.request.params, on_wire)
