"""What guardrails need of each API: telling words from calls in a stream, editing a call, and answering one."""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tracer.model import Block, Json, text_of
from tracer.wire.anthropic import ANTHROPIC
from tracer.wire.api import Answer, Api
from tracer.wire.openai import read_arguments
from tracer.wire.openai_chat import CHAT
from tracer.wire.sse import read_events, write_event

Edits = Mapping[int, Json]
"""New arguments, by a call's place among the answer's calls."""

_ANTHROPIC_WORDS = ("message_start", "ping", "content_block_start", "content_block_delta", "content_block_stop")
_RESPONSES_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
# What asks no model for a turn. Batches, stored responses and hosted agents do, in forms that nothing here reads.
_HARMLESS_ENDINGS = ("/count_tokens", "/input_tokens", "/embeddings", "/moderations", "/conversations")
_HARMLESS_ROOTS = ("models", "files", "skills")


def is_harmless(method: str, target: str) -> bool:
    """Whether a request that is not for an answer cannot bring the client a tool call either."""
    path = target.partition("?")[0].rstrip("/")
    if ".." in path or "%2e" in path.lower():
        return False
    if method in ("HEAD", "OPTIONS", "DELETE") or path.endswith(_HARMLESS_ENDINGS):
        return True
    root = path.removeprefix("/openai").removeprefix("/v1").removeprefix("/").partition("/")[0]
    # A batch's answers are downloaded as a file, but no batch can be started.
    return root in _HARMLESS_ROOTS and (method == "GET" or root != "models")


def is_only_words(api: Api, event: Json) -> bool:
    """Whether an event neither starts a call nor ends the answer, given that none before it did. It may raise."""
    if api is CHAT:
        return not event.get("error") and not any(
            choice.get("finish_reason") or choice.get("message") or _chat_pieces(choice.get("delta") or {})
            for choice in event["choices"]
        )
    kind = event["type"]
    if api is ANTHROPIC:
        blocks = [event.get("content_block") or {}, *((event.get("message") or {}).get("content") or ())]
        return kind in _ANTHROPIC_WORDS and all(block.get("type") != "tool_use" for block in blocks)
    items = [event.get("item") or {}, *((event.get("response") or {}).get("output") or ())]
    started = any("call_id" in item or item.get("type") == "function_call" for item in items)
    return not (started or kind in _RESPONSES_ENDINGS or kind == "error" or "function_call" in kind)


def shows_only(api: Api, stream: bytes, calls: list[Block]) -> bool:
    """Whether a client can find no other calls in a stream than those that we assembled from it."""
    started, ended = 0, False
    for raw, event in read_events(stream):
        if event is None:
            if raw.strip() not in ("", "[DONE]"):
                return False
            ended = ended or bool(raw.strip())
        elif ended and not is_only_words(api, event):
            return False
        elif api is ANTHROPIC:
            started += (event.get("content_block") or {}).get("type") == "tool_use"
            started -= bool(event.get("type") == "content_block_stop" and event.get("incomplete"))
        elif event.get("type") == "response.output_item.added":
            started += event["item"].get("type") == "function_call"
        elif event.get("type") == "response.output_item.done":  # clients act on this, or on the last event
            done = calls_of(api.read_reply({"output": [event["item"]]}).content)
            if any(call not in calls for call in done):
                return False
    return started <= len(calls)


def calls_of(content: list[Block]) -> list[Block]:
    return [block for block in content if block.get("type") == "tool_use"]


def keep_alive(api: Api) -> bytes:
    return write_event({"type": "ping"}, "ping") if api is ANTHROPIC else b": waiting\n\n"


def error_event(api: Api, error: Json) -> bytes:
    """The SDKs raise on an event that has `error`."""
    return write_event(error) if api is CHAT else write_event({"type": "error", **error}, "error")


def may_be_server_held(api: Api, params: Json, turn: int) -> bool:
    """Whether the next request may build on the server's copy of this answer, which we cannot edit."""
    if api is ANTHROPIC or api is CHAT:
        return bool(params.get("thread"))
    stored = turn == 1 and params.get("store") is not False
    return bool(stored or params.get("previous_response_id") or params.get("conversation"))


def edit_document(api: Api, document: Json, edits: Edits) -> Json:
    document = copy.deepcopy(document)
    calls = _calls_in(api, document)
    for place, arguments in edits.items():
        if api is ANTHROPIC:
            calls[place]["input"] = arguments
        else:
            calls[place].get("function", calls[place])["arguments"] = json.dumps(arguments)
    return document


def edit_stream(api: Api, rest: bytes, answer: Answer) -> bytes:
    """The rest of a stream, from before its first call, with the calls that an edited answer has."""
    calls = _calls_in(api, answer.document or {})
    events = [event for _, event in read_events(rest) if event is not None]
    if api is CHAT:
        return b"".join(map(write_event, _edit_chunks(events, calls))) + b"data: [DONE]\n\n"
    edited = _edit_blocks(events, calls) if api is ANTHROPIC else _edit_items(events, calls)
    return b"".join(write_event(event, event["type"]) for event in edited)


def read_call(call: Any) -> tuple[str, str | None, Any]:
    """The id, tool and arguments of a call as any SDK gives it. Of a bare id, the other two are `None`."""
    if isinstance(call, str):
        return call, None, None
    fields = _fields(call)
    function = _fields(fields.get("function") or fields)
    arguments = read_arguments(function["arguments"]) if "arguments" in function else function.get("input")
    is_custom = "call_id" in fields and "input" in fields
    return str(fields.get("call_id") or fields["id"]), function.get("name"), None if is_custom else arguments


def tool_definition(api: Api, definition: Json) -> Json:
    """From Anthropic's shape."""
    if api is ANTHROPIC or "input_schema" not in definition:
        return definition
    function = {
        "name": definition["name"],
        "description": definition.get("description") or "",
        "parameters": definition["input_schema"],
        "strict": bool(definition.get("strict")),
    }
    return {"type": "function", **({"function": function} if api is CHAT else function)}


def result_messages(api: Api, results: list[Block]) -> list[Json]:
    """From `tool_result` blocks."""
    if api is ANTHROPIC:
        return [{"role": "user", "content": results}] if results else []
    texts = [(each["tool_use_id"], text_of(each["content"])) for each in results]
    if api is CHAT:
        return [{"role": "tool", "tool_call_id": call, "content": text} for call, text in texts]
    return [{"type": "function_call_output", "call_id": call, "output": text} for call, text in texts]


def _fields(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else vars(value)


def _chat_pieces(delta: Json) -> Any:
    return delta.get("tool_calls") or delta.get("function_call")


def _calls_in(api: Api, document: Json) -> list[Json]:
    if api is ANTHROPIC:
        return calls_of(document["content"])
    if api is CHAT:
        return list(document["choices"][0]["message"].get("tool_calls") or ())
    return [item for item in document["output"] if "call_id" in item]


def _edit_blocks(events: list[Json], calls: list[Json]) -> Iterator[Json]:
    remaining, indexes = iter(calls), set()
    for event in events:
        if (event.get("content_block") or {}).get("type") == "tool_use":
            indexes.add(event["index"])
            delta = {"type": "input_json_delta", "partial_json": json.dumps(next(remaining)["input"])}
            yield {**event, "content_block": {**event["content_block"], "input": {}}}
            yield {"type": "content_block_delta", "index": event["index"], "delta": delta}
        elif not (event["type"] == "content_block_delta" and event["index"] in indexes):
            yield event


def _edit_chunks(events: list[Json], calls: list[Json]) -> Iterator[Json]:
    """The first chunk with a piece of a call gets them all, whole."""
    pieces = [{**call, "index": index} for index, call in enumerate(calls)]
    for event in events:
        for choice in event.get("choices") or ():
            if (choice.get("delta") or {}).pop("tool_calls", None) and pieces:
                choice["delta"]["tool_calls"], pieces = pieces, []
        yield event


def _edit_items(events: list[Json], calls: list[Json]) -> Iterator[Json]:
    by_call = {call["call_id"]: call["arguments"] for call in calls if "arguments" in call}
    by_index: dict[int, str] = {}
    for event in events:
        for item in (event.get("item") or {}, *((event.get("response") or {}).get("output") or ())):
            if item.get("call_id") in by_call:
                item["arguments"] = by_call[item["call_id"]]
        kind, item = event["type"], event.get("item") or {}
        if kind == "response.output_item.added" and item.get("call_id") in by_call:
            by_index[event["output_index"]], item["arguments"] = item["arguments"], ""
            where: Json = {key: event[key] for key in ("output_index", "sequence_number") if key in event}
            yield event
            delta = {"item_id": item.get("id"), "delta": by_call[item["call_id"]]}
            yield {"type": "response.function_call_arguments.delta", **where, **delta}
        elif kind == "response.function_call_arguments.done":
            yield {**event, "arguments": by_index[event["output_index"]]}
        elif kind != "response.function_call_arguments.delta":
            yield event
