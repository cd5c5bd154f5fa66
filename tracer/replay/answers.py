"""What goes back to the client: a recorded answer in the form that it asks for, or a failure."""

from dataclasses import dataclass, replace
from typing import Literal, get_args
from uuid import uuid4

from tracer.errors import TracerError
from tracer.jsonio import encode
from tracer.model import Attempt, Response, Usage
from tracer.replay.masks import Masks
from tracer.replay.tape import Entry
from tracer.wire import ANTHROPIC, APIS, Answer, Api, Params, Reply, answer_of

Break = Literal["stream_error", "cut_short", "reset", "unreachable"]

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(slots=True)
class Served:
    response: Response | None
    """`None` when the connection fails before any answer."""
    broken: bool = False
    """The connection breaks after the body."""
    request_id: str | None = None
    usage: Usage | None = None
    """For an import: what is really known, where the wire format needs numbers."""

    @property
    def headers(self) -> dict[str, str]:
        assert self.response is not None
        headers = {name: _one_line(value) for name, value in self.response.headers.items() if name in _HEADERS}
        if self.broken or self.response.status >= 400:
            # The SDKs take zero as no advice and back off; an agent's own retry loop reads the header in seconds.
            headers["retry-after-ms"] = "1"
            if "retry-after" in headers:
                headers["retry-after"] = "0"
        if self.request_id:
            headers["request-id"] = headers["x-request-id"] = _one_line(self.request_id)
        return headers


# A trace file is untrusted: it must not be able to redirect a client, or add a header of its own.
_HEADERS = ("content-type", "retry-after", "x-should-retry")


def _one_line(value: str) -> str:
    return value if value.isascii() and value.isprintable() else ascii(value)


def recorded(entry: Entry, api: Api, stream: bool, masks: Masks) -> Served:
    step = entry.step
    failure = step.failure if isinstance(step, Attempt) else None
    response = entry.run.responses.get(step.index) if api is APIS[step.request.api] else None
    status = step.status if isinstance(step, Attempt) else 200
    if failure == "unreachable" or (failure in ("hangup", "reset") and status is None):
        return Served(None)
    if response is None:
        answer = _translated(answer_of(step, api), masks)
        return replace(_written(api, answer, stream, status), request_id=step.request_id, usage=step.usage)
    broken = failure in ("reset", "hangup")
    fits = response.is_stream == stream or failure in ("http_error", "unreadable")
    if fits and not masks.translates:
        return Served(response, broken, step.request_id)
    answer = api.read_response(response)
    translated = _translated(answer, masks)
    if fits and translated == answer:
        return Served(response, broken, step.request_id)
    return replace(_written(api, replace(translated, failure=failure), stream, status), request_id=step.request_id)


def _translated(answer: Answer, masks: Masks) -> Answer:
    return replace(answer, document=masks.translate(answer.document))


def check_failure(failure: object) -> None:
    if failure not in get_args(Break) and not (isinstance(failure, int) and 400 <= failure < 600):
        raise TracerError(f"A failure is an HTTP status from 400 to 599 or one of {', '.join(get_args(Break))}.")


def injected(entry: Entry, api: Api, stream: bool, failure: int | Break) -> Served:
    if failure == "unreachable":
        return Served(None)
    if isinstance(failure, int):
        error = api.write_error(_ERROR_TYPES.get(failure, "api_error"), "Injected by the test.")
        return _written(api, Answer(failure="http_error", error=error), stream, failure)
    half = [{"type": "text", "text": entry.step.text[: len(entry.step.text) // 2]}]
    begun = api.write_reply(Reply(half, model=entry.step.model))
    for part in (begun, *begun.get("choices", ())):  # a broken stream never gets to say why the model stopped
        part.update({key: None for key in ("stop_reason", "finish_reason") if key in part})
    overloaded = api.write_error(_ERROR_TYPES[529], "Injected by the test.")
    return _written(api, Answer(begun, failure, overloaded if failure == "stream_error" else None), stream, 200)


def closing(api: Api, params: Params, text: str, response_id: str, usage: Usage) -> Served:
    """An answer that ends the conversation, for where the recording has none."""
    reply = Reply([{"type": "text", "text": text}], id=response_id, model=params.model, usage=usage)
    return replace(_written(api, Answer(api.write_reply(reply)), params.stream, 200), usage=usage)


def refusal(api: Api, message: str) -> Served:
    error = api.write_error("invalid_request_error", f"tracer: {message}")
    response = api.write_response(Answer(failure="http_error", error=error), stream=False, status=400)
    return Served(replace(response, headers={**response.headers, "x-should-retry": "false"}))


def not_recorded(method: str, path: str) -> Served:
    if method == "POST" and path.endswith("/conversations"):  # only an id, under which the replay holds the history
        opened = {"id": f"conv_{uuid4().hex}", "object": "conversation", "created_at": 0, "metadata": {}}
        return Served(Response(200, {"content-type": "application/json"}, encode(opened)))
    return refusal(ANTHROPIC, f"a recording holds only a model's answers, so it has none for {method} {path}.")


def _written(api: Api, answer: Answer, stream: bool, status: int | None) -> Served:
    """Without a stream, an error in mid-answer can only be a status, and a cut answer only a broken connection."""
    if answer.failure == "http_error":
        return Served(api.write_response(answer, stream=False, status=status or 500))
    if stream or answer.failure is None:
        return Served(api.write_response(answer, stream=stream), answer.failure in ("reset", "hangup"))
    if answer.error is None:
        return Served(Response(200, {"content-type": "application/json"}, b""), broken=True)
    overloaded = api.read_error(answer.error)[0] == _ERROR_TYPES[529]
    return Served(api.write_response(answer, stream=False, status=529 if overloaded else 500))
