"""Each provider's format, known here and nowhere else."""

from tracer.model import Exchanged, Json, Run
from tracer.wire.anthropic import ANTHROPIC
from tracer.wire.api import Answer, Api, Bill, Params, Reply, WireError, WireMessage

__all__ = [
    "ANTHROPIC",
    "APIS",
    "Answer",
    "Api",
    "Bill",
    "Params",
    "Reply",
    "WireError",
    "WireMessage",
    "api_for",
    "request_body",
]

APIS: dict[str, Api] = {api.name: api for api in (ANTHROPIC,)}


def api_for(method: str, path: str) -> Api | None:
    """The API that a request calls, if it asks a model for an answer. `path` may have a query."""
    if method != "POST":
        return None
    path = path.partition("?")[0].rstrip("/")
    return next((api for api in APIS.values() if api.serves(path)), None)


def request_body(run: Run, step: Exchanged) -> Json:
    """The request behind a turn or attempt, equal as JSON to what was sent apart from masked secrets."""
    history = run.history(step)
    sent = step.request.sent
    on_wire = history if sent is None else history[len(history) - sent :]
    return APIS[step.request.api].join_request(step.request.params, on_wire)
