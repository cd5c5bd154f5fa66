"""Arguments beside their schema, and tool definitions."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tracer.analysis.detail_text import Section, Writer, json_section, text_section
from tracer.model import Json, Tool
from tracer.text import one_line

if TYPE_CHECKING:
    from tracer.analysis.provenance import Origin

_LONGEST_INLINE = 200
_LIMITS = ("format", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "default")


def argument_sections(arguments: Any, tool: Tool | None, origins: Sequence["Origin"]) -> Iterator[Section]:
    if isinstance(arguments, dict):
        yield from _named_arguments(arguments, tool.input_schema if tool else None, origins)
    elif isinstance(arguments, str):
        yield Section("Arguments · not JSON", arguments, tone="warning")
    else:
        yield json_section("Arguments", arguments)


def tool_section(tool: Tool) -> Section:
    writer = Writer().add(tool.description or tool.type or "(no description)")
    properties, required = _fields(tool.input_schema)
    for name, field in properties.items():
        writer.line(f"  {name}", "key").add(f"  {_expectation(field, name in required)}", "quiet")
    return writer.section(f"Tool · {tool.name}")


def _named_arguments(arguments: Json, schema: Json | None, origins: Sequence["Origin"]) -> Iterator[Section]:
    properties, required = _fields(schema)
    writer, long = Writer(), []
    for name, value in arguments.items():
        writer.line(name, "key").add("  ")
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) > _LONGEST_INLINE or "\n" in text:
            writer.add("(below)", "quiet")
            is_text = isinstance(value, str)
            long.append(
                text_section(name, text, None, _language(name, arguments)) if is_text else json_section(name, value)
            )
        else:
            writer.add(json.dumps(value, ensure_ascii=False), "value")
            _mark_source(writer, [origin for origin in origins if origin.identifier and origin.path == name])
        if name in properties:
            writer.line(f"  {_expectation(properties[name], name in required)}", "quiet")
        elif properties:
            writer.line("  not in the schema", "warning")
    for name in required:
        if name not in arguments:
            writer.line(name, "key").add("  missing", "error")
            writer.line(f"  {_expectation(properties.get(name), True)}", "quiet")
    yield (writer if arguments or required else writer.add("(none)", "quiet")).section("Arguments")
    yield from long


def _mark_source(writer: Writer, origins: list["Origin"]) -> None:
    if any(origin.invented for origin in origins):
        writer.add("  ← invented", "error")
    elif len(origins) == 1 and origins[0].step is not None and origins[0].kind != "unknown":
        writer.add("  ← ", "quiet").add(f"step {origins[0].step}", "source", origins[0].step)


def _language(name: str, arguments: Json) -> str | None:
    """Code is told by the argument's name, or by the file that the call names."""
    if name in ("command", "cmd"):
        return "bash"
    if name == "sql":
        return "sql"
    paths = [value for key, value in arguments.items() if "path" in key and isinstance(value, str)]
    return (os.path.splitext(paths[0])[1][1:] or None) if paths else None


def _fields(schema: Json | None) -> tuple[Json, list[str]]:
    properties, required = (schema or {}).get("properties"), (schema or {}).get("required")
    return (
        properties if isinstance(properties, dict) else {},
        [str(name) for name in required] if isinstance(required, list) else [],
    )


def _expectation(field: Any, required: bool) -> str:
    field = field if isinstance(field, dict) else {}
    parts = [_type(field), "required" if required else "optional"]
    parts += [f"{key} {json.dumps(field[key], ensure_ascii=False)}" for key in _LIMITS if key in field]
    return ", ".join(parts) + (f" · {one_line(str(field['description']), 400)}" if field.get("description") else "")


def _type(field: Any) -> str:
    if not isinstance(field, dict):
        return "any"
    if isinstance(field.get("enum"), list):
        return " | ".join(json.dumps(each, ensure_ascii=False) for each in field["enum"])
    if isinstance(options := field.get("anyOf") or field.get("oneOf"), list):
        return " | ".join(map(_type, options))
    kind = field.get("type") or str(field.get("$ref", "any")).rpartition("/")[2]
    if kind == "array" and "items" in field:
        return f"array of {_type(field['items'])}"
    return " | ".join(map(str, kind)) if isinstance(kind, list) else str(kind)
