"""The Responses API's event stream, to and from the response that it spells out."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tracer.model import Json
from tracer.wire.api import Answer
from tracer.wire.sse import read_events, write_event

_FINAL = ("response.completed", "response.incomplete", "response.failed")
# Where each kind of delta goes in its item: a field, or a part of this type in that field.
_GROWING = {
    "response.function_call_arguments.delta": ("arguments", None),
    "response.mcp_call_arguments.delta": ("arguments", None),
    "response.custom_tool_call_input.delta": ("input", None),
    "response.code_interpreter_call_code.delta": ("code", None),
    "response.output_text.delta": ("content", "output_text"),
    "response.reasoning_text.delta": ("content", "reasoning_text"),
    "response.reasoning_summary_text.delta": ("summary", "summary_text"),
}


def assemble(body: bytes) -> Answer:
    """The final event holds the whole response. Items and deltas matter when it never comes, or comes empty."""
    answer = Answer(failure="cut_short")
    items: dict[int, Json] = {}
    deltas: dict[Any, dict[tuple[str, Any], list[str]]] = defaultdict(lambda: defaultdict(list))
    for raw, event in read_events(body):
        try:
            if event is None:
                answer.leftovers += [] if raw == "[DONE]" else [raw]
            elif event.get("type") == "error" or event.get("error"):
                answer.failure, answer.error = "stream_error", event
                break
            elif event["type"].endswith(".delta"):
                part = event.get("content_index", event.get("summary_index"))
                deltas[event.get("output_index")][event["type"], part].append(str(event["delta"]))
            elif event["type"] in ("response.output_item.added", "response.output_item.done"):
                items[int(event["output_index"])] = {**event["item"]}
                deltas.pop(event["output_index"], None)
            elif "response" in event:
                document = answer.document = {**event["response"]}
                if event["type"] in _FINAL:
                    failed = event["type"] == "response.failed"
                    answer.failure, answer.error = ("stream_error", document) if failed else (None, None)
                    break
            elif not event["type"].startswith("response."):
                answer.leftovers.append(raw)
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
            answer.leftovers.append(raw)
    for index, growing in deltas.items():
        for (kind, _), fragments in growing.items():
            if not (kind in _GROWING and index in items and _grow(items[index], kind, "".join(fragments))):
                answer.leftovers.append("".join(fragments))
    if answer.document is None and items:
        answer.document = {"status": "in_progress"}
    if answer.document is not None and not answer.document.get("output"):
        answer.document["output"] = [items[index] for index in sorted(items)]
    return answer


def _grow(item: Json, kind: str, text: str) -> bool:
    field, part = _GROWING[kind]
    if part is not None and not isinstance(item.get(field) or [], list):
        return False
    item[field] = text if part is None else [*(item.get(field) or ()), {"type": part, "text": text}]
    return True


def write(answer: Answer) -> bytes:
    return b"".join(
        write_event({"sequence_number": number, **event}, event.get("type", "error"))
        for number, event in enumerate(_events(answer))
    )


def _events(answer: Answer) -> Iterator[Json]:
    response = answer.document
    if response is not None:
        opening: Json = {**response, "status": "in_progress", "output": [], "usage": None, "error": None}
        yield {"type": "response.created", "response": opening}
        for index, item in enumerate(response["output"]):
            yield from item_events(index, item)
        if answer.failure is None or response.get("status") == "failed":
            ending = f"response.{response.get('status')}"
            yield {"type": ending if ending in _FINAL else _FINAL[0], "response": response}
            return
    if answer.error is not None:
        yield answer.error


def item_events(index: int, item: Json) -> Iterator[Json]:
    kind, where = item.get("type"), {"output_index": index, "item_id": item.get("id")}
    empty: Json = {"message": {"content": []}, "function_call": {"arguments": ""}, "reasoning": {"summary": []}}
    yield {"type": "response.output_item.added", "output_index": index, "item": {**item, **empty.get(str(kind), {})}}
    if kind == "function_call":
        call = {**where, "name": item.get("name")}
        yield {"type": "response.function_call_arguments.delta", **where, "delta": item.get("arguments")}
        yield {"type": "response.function_call_arguments.done", **call, "arguments": item.get("arguments")}
    elif kind == "message":
        for place, part in enumerate(item.get("content") or ()):
            yield from _part_events("content_part", "output_text", {**where, "content_index": place}, part)
    elif kind == "reasoning":
        for place, part in enumerate(item.get("summary") or ()):
            at = {**where, "summary_index": place}
            yield from _part_events("reasoning_summary_part", "reasoning_summary_text", at, part)
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _part_events(part_event: str, text_event: str, where: Json, part: Json) -> Iterator[Json]:
    has_text = "text" in part
    yield {"type": f"response.{part_event}.added", **where, "part": {**part, "text": ""} if has_text else part}
    if has_text:
        yield {"type": f"response.{text_event}.delta", **where, "delta": part["text"], "logprobs": []}
        yield {"type": f"response.{text_event}.done", **where, "text": part["text"], "logprobs": []}
    yield {"type": f"response.{part_event}.done", **where, "part": part}
