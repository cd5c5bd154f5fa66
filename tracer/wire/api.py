"""What every provider's format must be able to say, in the model's terms."""

import json
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec

from tracer.jsonio import decode, encode
from tracer.model import UNKNOWN_USAGE, Block, Failure, Json, Response, Tool, Usage, blocks_of, text_of
from tracer.wire.sse import STREAM_TYPE

_SETUP_FIELDS = ("system", "instructions", "tools", "functions", "input")
_DELIVERY_FIELDS = ("stream", "stream_options", "thread", "previous_response_id", "conversation", "store")
_BOOKKEEPING_FIELDS = ("cache_control", "diagnostics", "metadata", "user", "safety_identifier", "anthropic_version")
_NOT_OPTIONS = frozenset(_SETUP_FIELDS + _DELIVERY_FIELDS + _BOOKKEEPING_FIELDS)
_NAMES = (str, type(None))


class WireError(ValueError):
    """A body that is not of the API's shape."""


@dataclass(slots=True)
class Params:
    """What a request says besides its messages."""

    model: str | None = None
    system: str | None = None
    tools: list[Tool] | None = None
    stream: bool = False
    forced: bool = False
    previous_id: str | None = None
    """The response that this request follows."""
    conversation: str | None = None
    """The server's id for the whole conversation."""
    server_held: bool = False
    """The earlier history is on the server and not in the request."""
    inherits_setup: bool = False
    """So are the system prompt and the tools."""


class WireMessage:
    """One message of a request: as it was sent, and as blocks."""

    __slots__ = ("__weakref__", "_parts", "_silent", "blocks", "raw", "role")

    def __init__(self, raw: Json, role: str, blocks: list[Block]) -> None:
        self.raw, self.role, self.blocks = raw, role, blocks
        self._parts: tuple[Hashable, ...] | None = None
        self._silent: WireMessage | None = None

    @property
    def silent(self) -> "WireMessage":
        """The same message, to be kept but to make no step: its words count as the system prompt."""
        self._silent = self._silent or WireMessage(self.raw, self.role, [])
        return self._silent

    @property
    def parts(self) -> tuple[Hashable, ...]:
        """What it says, free of spelling: the same after a client has moved cache markers or dropped thinking.

        A user's message has one part per block. An assistant's has one per call, then one for all its words.
        """
        if self._parts is None:
            self._parts = _answer_parts(self.blocks) if self.role == "assistant" else tuple(map(_part, self.blocks))
        return self._parts


def _answer_parts(blocks: list[Block]) -> tuple[Hashable, ...]:
    calls: list[Hashable] = []
    said = ""
    for block in blocks:
        if (kind := block.get("type")) == "tool_use":
            calls.append(("call", str(block.get("id"))))
        elif kind in ("text", "compaction"):
            said += "".join(text_of([block]).split())
    if not (said or calls):
        said = "".join(str(block.get("id") or "") for block in blocks)
    return (*calls, ("said", said)) if said else tuple(calls)


def _part(block: Block) -> Hashable:
    kind = block.get("type")
    if kind == "tool_result":
        text = content if isinstance(content := block.get("content"), str) else text_of(blocks_of(content))
        return "result", str(block.get("tool_use_id")), text
    if kind in ("text", "compaction"):
        return "text", text_of([block])
    plain = {key: value for key, value in block.items() if value is not None and key != "cache_control"}
    return "block", hash(encode(plain, sort_keys=True))


class Bill(msgspec.Struct):
    """What one model is paid for. The units are genai-prices' own, so input includes cached tokens."""

    model: str | None
    units: dict[str, int]
    variant: dict[str, str] | None = None

    @classmethod
    def of(cls, model: str | None, usage: Usage) -> "Bill":
        units = {"input_tokens": usage.prompt_tokens or 0, "output_tokens": usage.output_tokens or 0}
        if read := usage.cache_read_tokens:
            units["cache_read_tokens"] = read
        if written := usage.cache_write_tokens:
            units["cache_write_tokens"] = written
        return cls(_name(model), units)


class Reply(msgspec.Struct):
    """An answer, whole or not."""

    content: list[Block] = msgspec.field(default_factory=list)
    messages: list[Json] = msgspec.field(default_factory=list)
    """The answer as a client would send it back."""
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Usage = UNKNOWN_USAGE
    bills: list[Bill] = msgspec.field(default_factory=list)
    """Left empty, the usage is billed to the model as it stands."""
    context_tokens: int | None = None
    cleared_tokens: int = 0

    def __post_init__(self) -> None:
        if not (type(self.id) in _NAMES and type(self.model) in _NAMES and type(self.stop_reason) in _NAMES):
            self.id, self.model, self.stop_reason = _name(self.id), _name(self.model), _name(self.stop_reason)
        for block in self.content:
            if type(block.get("type")) not in _NAMES:
                raise WireError("a block's type is not a name")


def _name(value: object) -> str | None:
    """A server that only imitates an API may use a number."""
    return None if value is None else str(value)


@dataclass(slots=True)
class Answer:
    """A response body as the provider's own document, the same whether it was streamed or not."""

    document: Json | None = None
    """For a broken stream, as much as arrived."""
    failure: Failure | None = None
    error: Json | None = None
    """The provider's error document."""
    leftovers: list[str] = field(default_factory=list)
    """Streamed text that did not end up in the document."""


class Api(ABC):
    name: ClassVar[str]
    provider: ClassVar[str]
    """Whose prices apply."""
    path: ClassVar[str]
    """What follows the client's base URL."""
    last_event: ClassVar[bytes]
    """A line that only the last event of a whole stream has."""
    history_field: ClassVar[str] = "messages"

    @abstractmethod
    def read_params(self, params: Json) -> Params: ...

    @abstractmethod
    def read_message(self, message: Json) -> WireMessage: ...

    @abstractmethod
    def read_reply(self, document: Json) -> Reply:
        """Raises `WireError` if the document is no answer."""

    @abstractmethod
    def write_reply(self, reply: Reply) -> Json:
        """A document that says what the reply does, for an answer whose own bytes are not at hand."""

    @abstractmethod
    def write_error(self, error_type: str, message: str) -> Json: ...

    @abstractmethod
    def read_stream(self, body: bytes) -> Answer: ...

    @abstractmethod
    def write_stream(self, answer: Answer) -> bytes:
        """A stream that `read_stream` turns back into this answer, failure and all."""

    def reference(self, message: Json) -> str | None:
        """For a message that only stands for one of an earlier answer: that one's `id`."""
        return None

    def lift_system(self, params: Params, messages: list[WireMessage]) -> tuple[Params, list[WireMessage]]:
        """Where the system prompt is sent as the first messages, move its words into the parameters."""
        return params, messages

    def split_request(self, body: Json) -> tuple[Json, list[Json]]:
        """A request's parameters, and its messages."""
        params = dict(body)
        messages = params.pop(self.history_field, [])
        if not isinstance(messages, list):
            raise WireError(f"`{self.history_field}` is not a list")
        return params, messages

    def join_request(self, params: Json, messages: list[Json]) -> Json:
        return {**params, self.history_field: messages}

    def whole_request(self, params: Json, first: Json, messages: list[Json]) -> Json:
        """A request whose history the server held, made to stand alone. `first` began that history."""
        return self.join_request(params, messages)

    def options(self, params: Json) -> Json:
        """The parameters that shape the answer, other than the system prompt and the tools."""
        return {k: v for k, v in params.items() if k not in _NOT_OPTIONS and not k.startswith("prompt_cache_")}

    def read_error(self, document: Json) -> tuple[str | None, str]:
        """The type and the message of an error document."""
        error = document.get("error") or document
        if not isinstance(error, dict):
            return None, str(error)
        kind = error.get("code") if error.get("type") in (None, "error") else error["type"]
        return (None if kind is None else str(kind)), str(error.get("message") or json.dumps(error))

    def read_response(self, response: Response) -> Answer:
        succeeded = 200 <= response.status < 300
        if succeeded and response.is_stream:
            return self.read_stream(response.body)
        try:
            document = decode(response.body)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            return Answer(failure="unreadable" if succeeded else "http_error")
        if not succeeded:
            return Answer(failure="http_error", error=document)
        return Answer(document, "stream_error", document) if document.get("error") else Answer(document)

    def write_response(self, answer: Answer, *, stream: bool, status: int = 200) -> Response:
        """The inverse of `read_response`."""
        if stream and answer.failure != "http_error":
            return Response(status, {"content-type": STREAM_TYPE}, self.write_stream(answer))
        body = json.dumps(answer.error or answer.document).encode()
        return Response(status, {"content-type": "application/json"}, body)
