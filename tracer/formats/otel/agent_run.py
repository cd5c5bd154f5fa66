"""One conversation's model and tool spans, built into a run."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, takewhile
from typing import TypeVar

from tracer.formats.dialogue import Dialogue, elapsed_ms, reply_of, run_id
from tracer.formats.otel import conventions
from tracer.formats.otel.messages import result
from tracer.formats.otel.spans import Span
from tracer.model import Block, Json, Run, Tool, text_of
from tracer.record.secrets import Masker

T = TypeVar("T")

_INFERRED = "The trace has no spans for model calls. Turns are inferred from the tools, and the last has all the usage."


@dataclass(eq=False)
class ModelCall:
    span: Span
    system: str | None
    messages: list[Json]
    answer: list[Block] | None
    tools: list[Tool]
    tool_spans: list[Span] = field(default_factory=list)

    @classmethod
    def of(cls, span: Span, masker: Masker) -> "ModelCall":
        messages = masker.json(conventions.inputs(span))
        answer = masker.json(conventions.output(span))
        if messages and all(_is_hollow(block) for message in messages for block in message["content"]):
            messages = []  # with content switched off, some frameworks still log the messages' outline
            answer = [{**use, "input": None} for use in _of_type(answer or [], "tool_use")]
        opening = list(takewhile(lambda message: message["role"] == "system", messages))
        system = text_of([block for message in opening for block in message["content"]]) or None
        tools = [Tool(**masker.json(tool.model_dump(exclude_none=True))) for tool in conventions.tools(span)]
        return cls(span, system, messages[len(opening) :], answer, tools)

    @property
    def failed(self) -> bool:
        return self.span.error is not None

    @property
    def continues(self) -> bool:
        """Its messages, if it has any, are only those since the last answer."""
        if self.span.attributes.get(conventions.ONLY_NEWS) or not self.messages:
            return True
        return bool(_of_type(self.messages[0]["content"], "tool_result"))

    @cached_property
    def opening(self) -> str:
        return run_id(self.messages[:1])

    @cached_property
    def answers(self) -> list[list[Block]]:
        """What the model had said before. One answer can be several messages."""
        groups = groupby(self.messages, lambda message: message["role"] == "assistant")
        return [[block for message in group for block in message["content"]] for own, group in groups if own]

    @property
    def news(self) -> list[Json]:
        return list(takewhile(lambda message: message["role"] != "assistant", reversed(self.messages)))[::-1]

    @property
    def results(self) -> list[Block]:
        return [block for message in self.news for block in _of_type(message["content"], "tool_result")]

    @cached_property
    def echo(self) -> Hashable:
        return self._key(answers[-1]) if (answers := self.answers) else None

    @cached_property
    def echo_of_answer(self) -> Hashable:
        """The `echo` of a call that goes on from this one."""
        return self._key(self.answer) if self.answer else None

    def _key(self, blocks: list[Block]) -> Hashable:
        ids = [str(call["id"]) for call in _of_type(blocks, "tool_use") if call["id"]]
        words = "".join(text_of(_of_type(blocks, "text")).split())
        return ids[0] if ids else (self.opening, words) if words else None


class AgentRun:
    def __init__(self, run: Run, masker: Masker) -> None:
        self.caller: tuple[AgentRun, Span | None] | None = None
        self.call_ids: dict[Span | None, str] = {}
        self.handed_on: list[Block] = []
        """Results of its last calls that went to the agent that took over."""
        self._calls: list[ModelCall] = []
        self._dialogue, self._masker = Dialogue(run), masker
        self._builder = self._dialogue.builder
        self._open: list[tuple[Block, Span | None]] = []
        """The last answer's calls, each with the span that carried it out."""
        self._answers = self._numbered = 0
        self._told: set[str] = set()
        self._lacks_arguments = False
        """Then no schema may judge its calls."""

    @property
    def last(self) -> ModelCall:
        return self._calls[-1]

    def add(self, call: ModelCall) -> None:
        self._calls.append(call)

    def finish(self) -> Run:
        """Call after the caller's `finish`."""
        system, tools = None, list[Tool]()
        completed = [(call, *self._complete(call)) for call in self._calls]
        for call, answer, uses in completed:
            system = call.system or (system if call.continues else None)
            tools = call.tools or (tools if call.continues else [])
            self._builder.now = call.span.start
            model = self._masker.json(conventions.model_of(call.span))
            self._dialogue.set_up(model, system, None if self._lacks_arguments else tools)
            self._hear(call)
            self._answer(call, answer, model)
            self._open = uses if not call.failed else []
        once = {block["tool_use_id"]: block for block in self.handed_on}
        self._close([{"role": "user", "content": [once[use["id"]] for use, _ in self._open if use["id"] in once]}])
        run = self._builder.finish()
        if self.caller is not None:
            parent, span = self.caller
            run.parent, run.parent_call = parent._dialogue.run.id, parent.call_ids.get(span)
        return run

    def _hear(self, call: ModelCall) -> None:
        answers = call.answers
        is_first = self._builder.last is None
        if call.span.attributes.get(conventions.INFERRED):
            self._unseen(_INFERRED)
        elif is_first and call.continues and not call.span.attributes.get(conventions.ONLY_NEWS):
            self._unseen("The trace does not hold the messages that this conversation began with.")
        as_words = self._open and answers and not _of_type(answers[-1], "tool_use")
        is_retry = not is_first and self._builder.last is not None and self._builder.last.failed
        if call.continues or (not (is_first or is_retry or as_words) and len(answers) == self._answers):
            self._close(call.news)
        else:
            if as_words or not call.results:
                self._close([])
            self._builder.now, self._open = call.span.start, []
            self._dialogue.start_over(*_with_ids(call.messages))
            self._answers = len(answers)
        self._builder.now = call.span.start

    def _close(self, news: list[Json]) -> None:
        """Answer the open calls, from what the model was shown next or else from their own spans."""
        shown = [block for message in news for block in _of_type(message["content"], "tool_result")]
        ids = {use["id"] for use, _ in self._open}
        by_id = {block["tool_use_id"]: block for block in shown if block["tool_use_id"] in ids}
        loose = [block for block in shown if by_id.get(block["tool_use_id"]) is not block]
        for use, span in self._open:
            block = by_id.get(use["id"]) or _take(loose, lambda each: each.get("name") in (None, use["name"]))  # noqa: B023
            if span is not None:
                self._builder.now = span.end
                block = block or result(None, self._output(span, use))
                block = {**block, "is_error": True} if span.error else block
                duration, call = elapsed_ms(span.start, span.end), self._builder.find_call(use["id"])
                if call is not None and duration is not None:
                    self._builder.time_call(call, duration, None)
            if block is not None:
                self._dialogue.hear({"role": "user", "content": [_result(block, use["id"])]})
        self._open = []
        rest = [{"role": "user", "content": [_result(block, block["tool_use_id"])]} for block in loose]
        for message in news:
            if blocks := [block for block in message["content"] if block["type"] != "tool_result"]:
                rest.append({**message, "content": blocks})
        if rest:
            self._dialogue.hear(*rest)

    def _output(self, span: Span, use: Block) -> object:
        if (output := self._masker.json(conventions.tool_output(span), is_data=True)) is not None:
            return output
        self._unseen("The trace does not hold what the tools returned.")
        return f"[not recorded: the result of {use['id']}]"

    def _complete(self, call: ModelCall) -> tuple[list[Block], list[tuple[Block, Span | None]]]:
        """The answer, with an id for each call. If it names no calls, the tool spans after it stand for them."""
        answer = [dict(block) for block in call.answer or ()]
        ran = [(self._masker.json(conventions.tool_use(span)), span) for span in call.tool_spans]
        if not _of_type(answer, "tool_use"):
            answer += [dict(use) for use, _ in ran]
        uses: list[tuple[Block, Span | None]] = []
        ids = {use["id"] for use in _of_type(answer, "tool_use")} - {None}
        for use in _of_type(answer, "tool_use"):
            own, span = _carried_out(use, ran, ids) or ({}, None)
            self._numbered += 1
            use["id"] = str(use["id"] or own.get("id") or f"call_{self._numbered}")
            if use["input"] is None:  # distinct, so that unknown calls do not pass for repeats
                use["input"] = {"[not recorded]": f"call {self._numbered}"}
                self._lacks_arguments = True
            if span is not None:
                self.call_ids[span] = use["id"]
            uses.append((use, span))
        return answer, uses

    def _answer(self, call: ModelCall, answer: list[Block], model: str | None) -> None:
        span = call.span
        response_id = self._masker.json(span.attributes.get("gen_ai.response.id"))
        reply = reply_of(answer, id=response_id, model=model, usage=conventions.usage(span))
        reply.stop_reason = conventions.stop_reason(span)
        if reply.stop_reason in (None, "end_turn") and _of_type(answer, "tool_use"):
            reply.stop_reason = "tool_use"
        duration = elapsed_ms(span.start, span.end)
        if span.error is None:
            self._dialogue.answer(reply, duration_ms=duration)
            self._answers += 1
            return
        status = span.attributes.get("http.response.status_code")
        status = status if status in range(100, 1000) else None
        why = self._masker.json({"error": span.error, "error_type": span.attributes.get("error.type")})
        self._dialogue.fail(
            "http_error" if status else "unreachable", reply, duration_ms=duration, status=status, **why
        )

    def _unseen(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._dialogue.unseen(text)


def _of_type(blocks: list[Block], kind: str) -> list[Block]:
    return [block for block in blocks if block["type"] == kind]


def _is_hollow(block: Block) -> bool:
    is_words = block["type"] in ("text", "thinking", "tool_use", "tool_result")
    held = (block.get(key) for key in ("text", "thinking", "input", "content"))
    return is_words and all(not each or each in conventions.WITHHELD for each in held)


def _take(items: list[T], fits: Callable[[T], object]) -> T | None:
    place = next((place for place, item in enumerate(items) if fits(item)), None)
    return None if place is None else items.pop(place)


def _carried_out(use: Block, ran: list[tuple[Block, Span]], ids: set[object]) -> tuple[Block, Span] | None:
    """`ids` are those of the answer's calls. Some frameworks give a tool's span an id of their own instead."""
    return (
        _take(ran, lambda each: use["id"] and each[0]["id"] == use["id"])
        or _take(ran, lambda each: (each[0]["name"], each[0]["input"]) == (use["name"], use["input"]))
        or _take(ran, lambda each: each[0]["name"] == use["name"] and each[0]["id"] not in ids)
    )


def _result(block: Block, call_id: object) -> Block:
    return {**{key: value for key, value in block.items() if key != "name"}, "tool_use_id": str(call_id)}


def _with_ids(messages: list[Json]) -> list[Json]:
    """History in which calls and results without ids are paired in order."""
    waiting: list[str] = []
    paired = []
    for place, message in enumerate(messages):
        blocks: list[Block] = []
        for block in message["content"]:
            if block["type"] == "tool_use" and not block["id"]:
                waiting.append(f"earlier_{place}_{len(blocks)}")
                block = {**block, "id": waiting[-1]}
            elif block["type"] == "tool_result":
                block = _result(block, block["tool_use_id"] or (waiting and waiting.pop(0)) or "unknown")
            blocks.append(block)
        paired.append({**message, "content": blocks})
    return paired
