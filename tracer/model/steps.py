"""The kinds of step. A run is a list of them that only ever grows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from json.encoder import encode_basestring
from typing import Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field

from tracer.model.content import Block, Content, Json, text_of
from tracer.model.plain import Plain
from tracer.model.usage import Usage
from tracer.text import one_line, plural

_encode = json.JSONEncoder(ensure_ascii=False).encode

Verdict = Literal["allow", "deny", "ask", "modify"]
Failure = Literal[
    "http_error",  # the API answered 4xx or 5xx
    "stream_error",  # an error event under HTTP 200
    "cut_short",  # the body ended cleanly before the answer did
    "reset",  # the upstream connection broke
    "hangup",  # the client left
    "unreachable",  # no response came
    "unreadable",  # HTTP 200 with a body that is no answer
]


class Tool(BaseModel):
    """A tool on offer. Server tools have a `type` and no schema; other fields are kept as extras."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    name: str
    description: str | None = None
    input_schema: Json | None = None
    type: str | None = None


class Request(Plain):
    """One request, as a change to the one before it. `Run.history` gives its messages."""

    api: str
    params: Json = Field(default_factory=dict)
    """The body without its messages."""
    headers: dict[str, str] = Field(default_factory=dict)
    base: int | None = None
    """The step whose request this one builds on."""
    history: list[int | tuple[int, int]] = Field(default_factory=list)
    """A number is a place in `Run.messages`; a pair is a slice of the base's history."""
    sent: int | None = None
    """When the server held the history: how many messages, from the end, were on the wire."""

    def places(self, before: list[int]) -> list[int]:
        """This request's history as places in `Run.messages`, given the base's, which it may extend in place."""
        parts = self.history
        # Nearly every request only appends, which must not cost a copy of all that came before.
        if parts and parts[0] == (0, len(before)):
            places, parts = before, parts[1:]
        else:
            places = []
        for part in parts:
            places += [part] if isinstance(part, int) else before[part[0] : part[1]]
        return places


@dataclass(frozen=True, slots=True)
class Response:
    """The wire bytes of an answer, with content encoding removed and secrets masked."""

    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def is_stream(self) -> bool:
        return self.headers.get("content-type", "").startswith("text/event-stream")


class Step(Plain):
    # A slot, so that the link to the neighbours is not compared, dumped or copied.
    __slots__ = ("_siblings",)

    kind: str
    index: int = 0
    turn: int = 0
    """The turn that it belongs to; for what the client says before a turn, the turn to come."""
    at: float | None = None
    """Seconds since the epoch."""
    tokens: int = 0
    """An estimate of the room that it takes in the context."""
    context: bool = False
    """It was already history when first seen: a source of values, but not something this run did."""
    failed: bool = False

    def summary(self) -> str:
        """One printable line for a timeline."""
        raise NotImplementedError

    def bind(self, siblings: Sequence["Step"]) -> None:
        # Pydantic's own record of which fields were set takes 700 bytes a step, and nothing reads it.
        self._siblings, self.__pydantic_fields_set__ = siblings, _ALL_FIELDS[self.kind]

    @property
    def siblings(self) -> Sequence["Step"]:
        """All the steps of this step's run."""
        return self._siblings


class Setup(Step):
    """The system prompt and tools in force from here on."""

    kind: Literal["setup"] = "setup"
    system: str | None = None
    tools: list[Tool] | None = None
    """`None` when the source does not say which tools were on offer."""
    inline: bool = False
    """The change came in a message, so the start of the prompt stayed as it was."""

    def tool(self, name: str) -> Tool | None:
        return next((tool for tool in self.tools or () if tool.name == name), None)

    def summary(self) -> str:
        tools = "tools unknown" if self.tools is None else plural(len(self.tools), "tool")
        return one_line(f"{tools} · {self.system}" if self.system else tools)


class Message(Step):
    """Words from the user or the system, or from the assistant when they are context or a prefill."""

    kind: Literal["message"] = "message"
    role: str
    content: Content

    @property
    def text(self) -> str:
        return text_of(self.content)

    def summary(self) -> str:
        return one_line(self.text)


class Exchanged(Step):
    """What a turn and a failed attempt share: one request to the model."""

    request: Request
    setup_step: int | None = None
    model: str | None = None
    content: list[Block] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    duration_ms: float | None = None
    first_byte_ms: float | None = None
    request_id: str | None = None
    grouped_by: str | None = None
    """The evidence that put this request in its run."""

    @property
    def text(self) -> str:
        return "".join([str(block.get("text") or "") for block in self.content if block.get("type") == "text"])

    @property
    def thinking(self) -> str:
        return "\n".join([str(block.get("thinking") or "") for block in self.content if "thinking" in block])

    @property
    def setup(self) -> Setup | None:
        return None if self.setup_step is None else cast(Setup, self.siblings[self.setup_step])


class Attempt(Exchanged):
    """A request that got no whole answer. `content` and `usage` hold what did arrive."""

    kind: Literal["attempt"] = "attempt"
    failed: bool = True
    failure: Failure
    status: int | None = None
    error_type: str | None = None
    error: str = ""

    def summary(self) -> str:
        what = f"HTTP {self.status}" if self.failure == "http_error" else self.failure.replace("_", " ")
        return one_line(": ".join(part for part in (what, self.error_type, self.error) if part))


class Turn(Exchanged):
    """One model response that succeeded. Its calls are the steps right after it."""

    kind: Literal["turn"] = "turn"
    stop_reason: str | None = None
    """In Anthropic's words, whatever the provider."""
    response_id: str | None = None
    context_tokens: int | None = None
    """The size of the prompt behind the answer; `usage` can also cover compaction and advisors."""
    cleared_tokens: int = 0
    """What the server edited out of the prompt before the model saw it."""
    priced_as: str | None = None
    forced: bool = False
    """The request left the model no choice but to call a tool."""
    call_count: int = 0
    attempt_steps: list[int] = Field(default_factory=list)

    @property
    def number(self) -> int:
        return self.turn

    @property
    def calls(self) -> list["Call"]:
        return cast(list[Call], self.siblings[self.index + 1 : self.index + 1 + self.call_count])

    @property
    def attempts(self) -> list[Attempt]:
        return [cast(Attempt, self.siblings[index]) for index in self.attempt_steps]

    def summary(self) -> str:
        if words := self.text.strip() or self.thinking:
            return one_line(words)
        if self.call_count:
            return plural(self.call_count, "call")
        return one_line(", ".join(dict.fromkeys(str(block.get("type")) for block in self.content)) or "(empty)")


class Result(Step):
    """`is_error` is the source's flag. `failed` also covers a tool that raised and text that reads as an error."""

    kind: Literal["result"] = "result"
    call: str
    call_step: int | None = None
    """`None` for a result that answers no known call."""
    name: str | None = None
    content: Content = ""
    is_error: bool | None = None
    running: bool = False
    """The call stays open, and another result will follow."""
    after_text: bool = False
    """It stood after other content in its message, which the API forbids."""

    @property
    def text(self) -> str:
        return content if isinstance(content := self.content, str) else text_of(content)

    def summary(self) -> str:
        return one_line(self.text) or "(empty)"


class Call(Step):
    """One tool use that the client must answer."""

    kind: Literal["call"] = "call"
    id: str
    name: str
    arguments: Any = Field(default_factory=dict)
    """A dict; or the raw text, when the model wrote something that is not JSON."""
    setup_step: int | None = None
    parallel: int = 1
    """How many calls its turn made."""
    # What follows is filled in later, so a rule must not read it when it meets the call.
    result_step: int | None = None
    duration_ms: float | None = None
    traceback: str | None = None

    @property
    def result(self) -> Result | None:
        return None if self.result_step is None else cast(Result, self.siblings[self.result_step])

    @property
    def tool(self) -> Tool | None:
        """The definition in force when the call was made."""
        return None if self.setup_step is None else cast(Setup, self.siblings[self.setup_step]).tool(self.name)

    def summary(self) -> str:
        if not isinstance(self.arguments, dict):
            return one_line(str(self.arguments))
        pairs = [f"{name}={_short(value)}" for name, value in self.arguments.items()]
        return one_line(", ".join(pairs))


class Decision(Step):
    """A guardrail's verdict on a call, or on the whole run when `call` is `None`."""

    kind: Literal["decision"] = "decision"
    verdict: Verdict
    rule: str = ""
    reason: str = ""
    call: str | None = None
    call_step: int | None = None
    name: str | None = None
    by: str = "client"
    evidence: list[str] = Field(default_factory=list)
    arguments: Any = None
    """For `modify`: the arguments that replaced the model's."""

    def summary(self) -> str:
        return one_line(": ".join(part for part in (self.rule, self.reason) if part))


class Notice(Step):
    """Something about the run that nobody in it said."""

    kind: Literal["notice"] = "notice"
    reason: Literal[
        "rewrite",  # the steps in `dropped` left the context
        "unseen",  # the model saw history that the source does not hold
        "gap",  # the recorder lost something here
        "cap",  # a limit ended the run
    ]
    text: str
    dropped: list[int] = Field(default_factory=list)
    prompt_only: bool = False
    """For `unseen`: the conversation is whole, and only the system prompt or the tools are missing."""

    def summary(self) -> str:
        return one_line(self.text)


STEP_TYPES: dict[str, type[Step]] = {
    each.model_fields["kind"].default: each for each in (Setup, Message, Attempt, Turn, Call, Result, Decision, Notice)
}
_ALL_FIELDS = {kind: set(each.model_fields) for kind, each in STEP_TYPES.items()}


def _short(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value[:200])
    return str(value) if type(value) is int else _encode(value[:200] if isinstance(value, list) else value)
