"""Messages as instrumentations log them, in Anthropic's shape.

They come as the GenAI conventions' `parts`, as flattened attributes, or in the shape of whichever provider was called.
"""

import json
from typing import Any

from tracer.formats.nesting import parsed
from tracer.formats.otel.spans import first
from tracer.model import Block, Json
from tracer.wire.openai import read_content

_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "developer": "system", "function": "tool"}
_MEDIA = ("image", "audio")


def indexed(attributes: Json, prefix: str, inner: str = "") -> list[Json]:
    """From `prefix.0.inner.a` and `prefix.1.inner.a`, a list of objects with the key `a`."""
    found: dict[int, Json] = {}
    start = f"{prefix}."
    for name, value in attributes.items():
        if name.startswith(start):
            place, _, rest = name[len(start) :].partition(".")
            if place.isdecimal() and rest and value is not None:
                found.setdefault(int(place), {})[rest.removeprefix(inner)] = value
    return [found[place] for place in sorted(found)]


def from_flat(fields: Json) -> Json:
    """One message of OpenInference's `llm.input_messages`, or of the older `gen_ai.prompt`."""
    calls = [
        {"id": call.get("id"), **{key: first(call, f"function.{key}", key) for key in ("name", "arguments")}}
        for call in indexed(fields, "tool_calls", "tool_call.")
    ]
    if name := first(fields, "function_call_name", "function_call.name"):
        calls.append(
            {"name": name, "arguments": first(fields, "function_call_arguments_json", "function_call.arguments")}
        )
    parts = [
        {"type": "image"} if part.get("type") == "image" else {"type": part.get("type", "text"), "text": part["text"]}
        for part in indexed(fields, "contents", "message_content.")
        if part.get("type") == "image" or "text" in part
    ]
    return {**fields, "content": parts or fields.get("content"), "tool_calls": calls}


def normal(raw: Any, default_role: str) -> Json:
    if not isinstance(raw, dict):
        return {"role": default_role, "content": _blocks(raw)}
    if isinstance(inner := parsed(raw.get("message")), dict):  # a choice
        raw = {**raw, **inner}
    role = str(raw.get("role") or default_role).lower()
    role = _ROLES.get(role, role)
    content = first(raw, "parts", "content", "message")
    blocks = _blocks(content)
    call_id = first(raw, "tool_call_id", "id") if role == "tool" else raw.get("tool_call_id")
    if (role == "tool" or call_id) and not any(block["type"] == "tool_result" for block in blocks):
        blocks = [result(call_id, content if isinstance(content, str) else blocks, raw.get("name"))]
    known = {block.get("id") for block in blocks} - {None}
    calls = [use(call) for call in parsed(raw.get("tool_calls")) or ()]
    blocks += [call for call in calls if call["id"] not in known]
    answers = any(block["type"] == "tool_result" for block in blocks)
    return {"role": "user" if answers else role, "content": blocks}


def use(call: Json) -> Block:
    """Its id is `None` if the log has none."""
    fields = {**call, **(call.get("function") or {})}
    arguments = parsed(first(fields, "arguments", "args", "input", "tool.args"))
    return {
        "type": "tool_use",
        "id": first(fields, "call_id", "id", "toolUseId", "toolCallId"),
        "name": first(fields, "name", "toolName", "tool.name"),
        "input": {} if arguments is None else arguments,
    }


def result(call_id: Any, value: Any, name: Any = None) -> Block:
    """`name` helps to find the call of a result without an id."""
    if _are_parts(value):
        value = _blocks(value)
    elif not isinstance(value, str):
        value = "" if value in (None, []) else json.dumps(value, ensure_ascii=False)
    return {"type": "tool_result", "tool_use_id": call_id, "content": value, "name": name}


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_part, value))


def _is_part(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "type" not in value:
        return len(value) == 1 and next(iter(value)) in ("text", "toolUse", "toolResult", "reasoningContent")
    return (
        str(value["type"])
        .removeprefix("input_")
        .removeprefix("output_")
        .startswith(("text", "tool", "image", "thinking", "reasoning", "document"))
    )


def _blocks(content: Any) -> list[Block]:
    if isinstance(content, str) and content.startswith("[") and _are_parts(inner := parsed(content)):
        content = inner
    if isinstance(content, dict) and _is_part(content):
        content = [content]
    return [_block(part) for part in read_content(_with_text(content))]


def _with_text(content: Any) -> Any:
    """The conventions keep a text part's words under `content`, where providers say `text`."""
    if not isinstance(content, list):
        return content
    return [
        {"type": "text", "text": first(part, "text", "content")}
        if isinstance(part, dict) and (part.get("type") == "text" or (part.get("text") and "type" not in part))
        else part
        for part in content
    ]


def _block(part: Json) -> Block:
    kind = str(part.get("type")).replace("-", "_")
    if call := first(part, "toolUse", "function_call", "functionCall"):
        return use(call)
    if kind in ("tool_call", "tool_use", "function_call"):
        return use(part)
    answer = first(part, "toolResult", "function_response", "functionResponse")
    if answer or kind in ("tool_call_response", "tool_result"):
        answer = answer or part
        call_id = first(answer, "tool_use_id", "id", "toolUseId", "toolCallId")
        block = result(call_id, first(answer, "response", "result", "output", "content"), answer.get("name"))
        return {**block, "is_error": True} if answer.get("is_error") or answer.get("status") == "error" else block
    if kind in ("reasoning", "thinking"):
        return {"type": "thinking", "thinking": first(part, "content", "thinking", "text") or ""}
    if kind in ("blob", "uri", "file", "binary") or "inline_data" in part:
        return {"type": part["modality"] if part.get("modality") in _MEDIA else "document"}
    return {**part, "type": part.get("type") or "unknown"}
