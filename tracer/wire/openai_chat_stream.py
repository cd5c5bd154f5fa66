"""A stream of Chat Completions chunks, to and from the completion that it spells out."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tracer.model import Json, blocks_of
from tracer.wire.api import Answer
from tracer.wire.openai import read_arguments, write_arguments
from tracer.wire.sse import read_events, write_event

_GROWING = ("content", "refusal", "reasoning", "reasoning_content")


class _OpenCall:
    def __init__(self, kind: str) -> None:
        self.kind, self.name = kind, ""
        self.fields: Json = {"id": "", "type": kind}
        self.fragments: list[str] = []

    def is_followed_by(self, call_id: str | None, name: str | None, fragment: str) -> bool:
        """Some servers give every call the same index or none, and some repeat its id and name in each piece."""
        if call_id and self.fields["id"] and call_id != self.fields["id"]:
            return bool(name)
        if not (name and self.fragments):
            return False
        reopens = fragment.startswith("{") and self.fragments[-1].rstrip().endswith("}")
        return name != self.name or (reopens and isinstance(read_arguments("".join(self.fragments)), dict))

    def close(self) -> Json:
        field = "input" if self.kind == "custom" else "arguments"
        return {**self.fields, self.kind: {"name": self.name, field: "".join(self.fragments)}}


class _OpenChoice:
    def __init__(self) -> None:
        self.fields: Json = {"finish_reason": None}
        self._pieces: dict[str, list[Any]] = defaultdict(list)
        self._calls: list[_OpenCall] = []
        self._by_index: dict[Any, _OpenCall] = {}

    def add(self, choice: Json) -> None:
        for key, value in (choice.get("delta") or {}).items():
            if key == "tool_calls":
                for piece in value or ():
                    self._add_to_call(piece)
            elif value is not None:
                self._pieces[key].append(value)
        self.fields.update({k: v for k, v in choice.items() if v and k not in ("index", "delta", "logprobs")})

    def _add_to_call(self, piece: Json) -> None:
        kind = "custom" if piece.get("custom") else "function"
        function = piece.get(kind) or {}
        name = function.get("name")
        fragment = write_arguments(function.get("arguments", function.get("input")) or "")
        call = self._by_index.get(piece.get("index"))
        if call is None or call.is_followed_by(piece.get("id"), name, fragment):
            call = self._by_index[piece.get("index")] = _OpenCall(kind)
            self._calls.append(call)
        if name and name != call.name:
            call.name += name
        if fragment:
            call.fragments.append(fragment)
        call.fields.update(
            {k: v for k, v in piece.items() if v and k not in ("index", kind) and not call.fields.get(k)}
        )

    def close(self, index: int) -> Json:
        message = {"role": "assistant", "content": None, **{k: _joined(k, v) for k, v in self._pieces.items()}}
        calls = {"tool_calls": [call.close() for call in self._calls]} if self._calls else {}
        return {"index": index, "message": {**message, **calls}, **self.fields}


def _joined(field: str, pieces: list[Any]) -> Any:
    if all(isinstance(piece, dict) for piece in pieces):
        keys = dict.fromkeys(key for piece in pieces for key, value in piece.items() if value is not None)
        return {key: _joined(key, [piece[key] for piece in pieces if piece.get(key) is not None]) for key in keys}
    if any(isinstance(piece, list) for piece in pieces):
        return [each for piece in pieces for each in (piece if isinstance(piece, list) else blocks_of(piece))]
    # An unknown field that says the same in every chunk is a label, not a text that grows.
    grows = field in (*_GROWING, "arguments") or pieces.count(pieces[0]) < len(pieces)
    return "".join(pieces) if grows and all(isinstance(piece, str) for piece in pieces) else pieces[-1]


def assemble(body: bytes) -> Answer:
    """An answer is whole after `[DONE]`, or once every choice has finished: not all servers send both."""
    answer, done = Answer(), False
    choices: dict[int, _OpenChoice] = defaultdict(_OpenChoice)
    completion: Json = {}
    for raw, chunk in read_events(body):
        if done := raw.startswith("[DONE]"):
            break
        if chunk is None:
            answer.leftovers.append(raw)
        elif chunk.get("error"):
            answer.failure, answer.error = "stream_error", chunk
            break
        else:
            completion.update({key: value for key, value in chunk.items() if value or key == "created"})
            try:
                for choice in chunk.get("choices") or ():
                    choices[int(choice.get("index") or 0)].add(choice)
            except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
                answer.leftovers.append(raw)
    if completion or choices:
        closed = [choices[index].close(index) for index in sorted(choices)]
        answer.document = {**completion, "object": "chat.completion", "choices": closed}
    if answer.failure is None and not (choices and (done or all(c.fields["finish_reason"] for c in choices.values()))):
        answer.failure = "cut_short"
    return answer


def write(answer: Answer) -> bytes:
    chunks = [] if answer.document is None else list(_chunks(answer.document))
    chunks += [] if answer.error is None else [answer.error]
    return b"".join(map(write_event, chunks)) + (b"data: [DONE]\n\n" if answer.failure is None else b"")


def _chunks(completion: Json) -> Iterator[Json]:
    head = {key: value for key, value in completion.items() if key not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    for place, choice in enumerate(completion["choices"]):
        index, message = choice.get("index", place), dict(choice["message"])
        calls = [{**call, "index": number} for number, call in enumerate(message.pop("tool_calls", None) or ())]
        for delta in (message, *({"tool_calls": [call]} for call in calls)):
            yield {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        ending = {key: value for key, value in choice.items() if key != "message"}
        yield {**head, "choices": [{**ending, "index": index, "delta": {}}]}
    if completion.get("usage"):
        yield {**head, "choices": [], "usage": completion["usage"]}
