"""The guarded loop's tools: what they are made from, and how their output reaches the model."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import anthropic
from pydantic_core import to_json, to_jsonable_python

from tracer.errors import TracerError
from tracer.guard.runners import is_async
from tracer.guard.verdicts import NOTE, error_text
from tracer.model import Content, Json, blocks_of
from tracer.record.secrets import Masker

KEY_PARAMETER = "idempotency_key"
_BLOCK_TYPES = ("text", "image", "document", "search_result")
# Terminal sequences whole, then controls, bidi overrides, lone surrogates and invisible tag characters.
_CONTROLS = re.compile(
    "\x1b\\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


@dataclass(frozen=True)
class Runnable:
    definition: Json
    call: Callable[[Any], Any] | None
    """`None` for a tool that the provider runs."""
    takes_key: bool = False

    @classmethod
    def of(cls, tool: Any) -> "Runnable":
        if isinstance(tool, Mapping):
            return cls(dict(tool), None)
        if not hasattr(tool, "to_dict") and callable(tool):
            make: Any = anthropic.beta_async_tool if is_async(tool) else anthropic.beta_tool
            tool = make(tool, name=tool.func.__name__) if isinstance(tool, functools.partial) else make(tool)
        if not (hasattr(tool, "to_dict") and hasattr(tool, "call")) or hasattr(tool, "toolset_name"):
            raise TracerError(
                f"A tool is a typed function or one of the SDK's tool objects, not {type(tool).__name__}."
            )
        definition = dict(tool.to_dict())
        schema = definition.get("input_schema") or {}
        if takes_key := KEY_PARAMETER in schema.get("properties", {}):
            definition["input_schema"] = {
                **schema,
                "properties": {name: each for name, each in schema["properties"].items() if name != KEY_PARAMETER},
                "required": [name for name in schema.get("required", ()) if name != KEY_PARAMETER],
            }
        return cls(definition, tool.call, takes_key)


def as_data(output: Any) -> Content:
    """Text or content blocks, free of control characters. Any other value becomes JSON."""
    output = list(output) if isinstance(output, Iterator) else output
    if isinstance(output, list) and output and all(map(_is_block, output)):
        return [{**block, "text": as_data(block["text"])} if "text" in block else block for block in output]
    if not isinstance(output, str):
        try:
            output = to_json(_without_controls(to_jsonable_python(output, fallback=str, bytes_mode="base64"))).decode()
        except ValueError:  # the tool did its work, and must not pass for one that failed
            output = repr(output)
    return _CONTROLS.sub("", output)


def with_note(content: Content, note: str) -> Content:
    text = f"{NOTE}{note}]"
    return content + text if isinstance(content, str) else [*content, *blocks_of(text)]


def is_transient(error: BaseException) -> bool:
    """Whether the other side may be well, and may even have acted. Libraries each have classes of their own for it."""
    kinds = (*type(error).__mro__, *type(error.__cause__).__mro__)
    return any(word in kind.__name__ for kind in kinds for word in ("Timeout", "Connect", "Transport"))


def failure_text(error: Exception, masker: Masker, *, writes: bool) -> str:
    """An exception can speak for itself through a `retryable` attribute."""
    message = masker.text(str(as_data(str(error).partition("Traceback (most recent call last)")[0].strip())))
    if writes and is_transient(error):
        why = f"{type(error).__name__}: the change may or may not have been made. Check before anything else. {message}"
        return error_text("outcome_unknown", why)
    retryable = bool(getattr(error, "retryable", is_transient(error)))
    return error_text(type(error).__name__, message or "The tool failed.", retryable=retryable)


def _without_controls(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_controls(key): _without_controls(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_controls(each) for each in value]
    return _CONTROLS.sub("", value) if isinstance(value, str) else value


def _is_block(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in _BLOCK_TYPES and bool({"text", "source"} & value.keys())
