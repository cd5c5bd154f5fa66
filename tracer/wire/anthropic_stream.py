"""Anthropic's event stream, to and from the message that it spells out."""

import json
from collections import defaultdict
from collections.abc import Iterator

from tracer.jsonio import decode
from tracer.model import Block, Json
from tracer.wire.api import Answer
from tracer.wire.sse import read_events, write_event

_GROWING = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details")


class _OpenBlock:
    """Fragments are joined once, at the end: parsing after each one would be quadratic."""

    def __init__(self, start: Block) -> None:
        self.block = start
        self.fragments: dict[str, list[str]] = defaultdict(list)
        self.unknown: list[str] = []

    def add(self, delta: Json) -> None:
        kind = delta["type"]
        if field := _GROWING.get(kind):
            self.fragments[field].append(delta[field])
        elif kind == "citations_delta":
            self.block["citations"] = [*(self.block.get("citations") or ()), delta["citation"]]
        elif kind in ("signature_delta", "compaction_delta"):
            self.block.update({key: value for key, value in delta.items() if key != "type"})
        else:
            self.unknown += [str(value) for key, value in delta.items() if key != "type"]

    def close(self) -> Block:
        for field, fragments in self.fragments.items():
            text = "".join(fragments)
            if field != "partial_json":
                self.block[field] = str(self.block.get(field) or "") + text
            elif text:
                try:
                    self.block["input"] = decode(text)
                except (ValueError, RecursionError):
                    self.block["input"] = text
        return self.block


def assemble(body: bytes) -> Answer:
    """An answer is whole only after `message_stop`."""
    answer = Answer(failure="cut_short")
    blocks: dict[int, _OpenBlock] = {}
    message: Json = {}
    for raw, event in read_events(body):
        try:
            if event is None:
                answer.leftovers.append(raw)
            elif event["type"] == "content_block_delta":
                blocks[event["index"]].add(event["delta"])
            elif event["type"] == "message_start":
                message = answer.document = {**event["message"]}
            elif event["type"] == "content_block_start":
                start = {**event["content_block"]}
                blocks[event["index"]] = _OpenBlock(start)
                if start.get("type") == "fallback":
                    message["model"] = start["to"]["model"]
            elif event["type"] == "content_block_stop" and event.get("incomplete"):
                answer.leftovers.append(json.dumps(blocks.pop(event["index"]).close()))
            elif event["type"] == "message_delta":
                _update(message, event)
            elif event["type"] == "message_stop" and answer.document is not None:
                answer.failure = None
                break
            elif event["type"] == "error":
                answer.failure, answer.error = "stream_error", event
                break
            elif event["type"] not in ("content_block_stop", "ping"):
                answer.leftovers.append(raw)
        except (LookupError, TypeError, AttributeError):
            answer.leftovers.append(raw)
    try:
        message["content"] = [*(message.get("content") or ()), *(block.close() for block in blocks.values())]
    except TypeError:
        return Answer(failure="unreadable")
    answer.leftovers += ["".join(block.unknown) for block in blocks.values() if block.unknown]
    return answer


def _update(message: Json, event: Json) -> None:
    """Usage in a `message_delta` is a total: it overwrites, and never adds."""
    usage = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
    message["usage"] = {**(message.get("usage") or {}), **usage}
    others = {key: value for key, value in event.items() if key not in ("type", "delta", "usage")}
    for key, value in {**others, **event["delta"]}.items():
        if value is not None or key in _AT_THE_END:
            message[key] = value


def write(answer: Answer) -> bytes:
    return b"".join(write_event(event, event.get("type", "error")) for event in _events(answer))


def _events(answer: Answer) -> Iterator[Json]:
    if (message := answer.document) is not None:
        ending = {key: message[key] for key in _AT_THE_END if key in message}
        yield {"type": "message_start", "message": {**message, "content": [], **dict.fromkeys(ending)}}
        for index, block in enumerate(message["content"]):
            yield from block_events(index, block)
        if answer.failure is None or ending.get("stop_reason"):
            yield {"type": "message_delta", "delta": ending, "usage": message.get("usage") or {}}
    if answer.error is not None:
        yield answer.error
    elif answer.failure is None:
        yield {"type": "message_stop"}


def block_events(index: int, block: Block) -> Iterator[Json]:
    start, deltas = dict(block), []
    kind = block.get("type")
    if kind in ("text", "thinking"):
        start[kind] = ""
        deltas.append({"type": f"{kind}_delta", kind: block.get(kind, "")})
    if kind == "thinking" and "signature" in block:
        start["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    if kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
        arguments, start["input"] = block.get("input", {}), {}
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        deltas.append({"type": "input_json_delta", "partial_json": text})
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
