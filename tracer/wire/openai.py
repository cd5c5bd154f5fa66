"""What OpenAI's two APIs share: content parts, tools, arguments and usage."""

import json
from typing import Any

from tracer.jsonio import decode
from tracer.model import Block, Json, Tool, Usage, blocks_of
from tracer.wire.api import Api, Bill


class OpenAI(Api):
    provider = "openai"

    def write_error(self, error_type: str, message: str) -> Json:
        return {"error": {"message": message, "type": error_type, "param": None, "code": None}}


def read_role(role: Any) -> str:
    return "system" if role == "developer" else str(role)


def read_content(content: Any) -> list[Block]:
    return [_read_part(part) for part in blocks_of(content)]


def _read_part(part: Json) -> Block:
    kind = part.get("type")
    if kind in ("text", "input_text", "output_text", "refusal"):
        block = {"type": "text", "text": part.get("refusal" if kind == "refusal" else "text") or ""}
        return {**block, "citations": part["annotations"]} if part.get("annotations") else block
    if kind in ("image_url", "input_image", "computer_screenshot"):
        url = part.get("image_url")
        return _media("image", url.get("url") if isinstance(url, dict) else url, part.get("file_id"))
    if kind in ("file", "input_file"):
        file = part.get("file") or part
        return _media("document", file.get("file_data") or file.get("file_url"), file.get("file_id"))
    if kind == "input_audio":
        return {"type": "audio", "source": {"type": "base64", **(part.get("input_audio") or {})}}
    return part


def _media(kind: str, url: str | None, file_id: str | None) -> Block:
    if url is None:
        return {"type": kind, "source": {"type": "file", "file_id": file_id}}
    head, is_inline, data = url.partition(";base64,")
    inline = {"type": "base64", "media_type": head.removeprefix("data:"), "data": data}
    return {"type": kind, "source": inline if is_inline else {"type": "url", "url": url}}


def result_block(call_id: Any, output: Any) -> Block:
    content = output if isinstance(output, str) else read_content(output)
    return {"type": "tool_result", "tool_use_id": call_id or "", "content": content}


def read_arguments(arguments: Any) -> Any:
    """The object that the model wrote, or its raw text if that is not JSON."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        return decode(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return arguments


def write_arguments(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def read_tools(definitions: Any) -> list[Tool]:
    """Chat nests a definition under its type and Responses does not. A namespace's tools are `namespace.name`."""
    tools: list[Tool] = []
    for definition in definitions or ():
        kind = definition.get("type") or "function"
        fields = {**(definition[kind] if isinstance(definition.get(kind), dict) else definition)}
        if kind == "namespace":
            members = read_tools(fields.get("tools"))
            tools += [tool.model_copy(update={"name": f"{fields.get('name')}.{tool.name}"}) for tool in members]
            continue
        fields.update(name=fields.get("name") or kind, type=None if kind == "function" else kind)
        schema = fields.pop("parameters", None)
        tools.append(Tool(**{"input_schema": schema, **fields}))
    return tools


def is_forced(tool_choice: Any) -> bool:
    if isinstance(tool_choice, dict):
        return bool(tool_choice.get("allowed_tools", tool_choice).get("mode", "required") == "required")
    return bool(tool_choice == "required")


def read_usage(reported: Json | None, prompt: str, completion: str) -> Usage:
    """`prompt` and `completion` are the API's words for the two counts. Its prompt count includes cached tokens."""
    reported = reported or {}
    details = reported.get(f"{prompt}_tokens_details") or {}
    whole, read, written = (
        reported.get(f"{prompt}_tokens"),
        details.get("cached_tokens"),
        details.get("cache_write_tokens"),
    )
    return Usage(
        input_tokens=None if whole is None else max(0, whole - (read or 0) - (written or 0)),
        output_tokens=reported.get(f"{completion}_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def write_usage(usage: Usage, prompt: str, completion: str) -> Json | None:
    if usage.total_tokens is None:
        return None
    cache = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        f"{prompt}_tokens": usage.prompt_tokens,
        f"{prompt}_tokens_details": {name: count for name, count in cache.items() if count is not None},
        f"{completion}_tokens": usage.output_tokens,
        f"{completion}_tokens_details": {},
        "total_tokens": usage.total_tokens,
    }


def bill_for(document: Json, usage: Usage) -> Bill:
    bill = Bill.of(document.get("model"), usage)
    if isinstance(tier := document.get("service_tier"), str):
        bill.variant = {"service_tier": tier}
    return bill
