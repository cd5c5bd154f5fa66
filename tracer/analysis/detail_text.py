"""Sections, the unit that every view draws, and how content becomes one."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tracer.model import Block, Content, has_media, text_of

_LONGEST_FORMATTED = 500_000
_SNIFFED = 2000
_JSON_START = re.compile(r"\s*[\[{]")
_MARKDOWN = re.compile(r"^(?:#{1,6} |```)|\*\*\S|`\S[^`\n]*`", re.MULTILINE)
_DIFF = re.compile(r"^@@ -\d", re.MULTILINE)
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,")


class Mark(NamedTuple):
    """A span of a section's text that means something. `step` is where it leads."""

    start: int
    end: int
    kind: str
    """`key`, `value`, `quiet`, `strong`, `source`, `error`, `warning`, `differs`, `added` or `removed`."""
    step: int | None = None


class Section(NamedTuple):
    """`title` and `text` come from the trace as they are: a view must escape them for its medium."""

    title: str
    text: str
    language: str | None = None
    """A Pygments lexer's name."""
    tone: str | None = None
    """`error`, `warning` or `note`."""
    marks: tuple[Mark, ...] = ()


class Writer:
    """Builds a section's text and its marks together."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._marks: list[Mark] = []
        self._length = 0

    def add(self, text: str, kind: str | None = None, step: int | None = None) -> "Writer":
        if kind and text:
            self._marks.append(Mark(self._length, self._length + len(text), kind, step))
        self._parts.append(text)
        self._length += len(text)
        return self

    def line(self, text: str = "", kind: str | None = None, step: int | None = None) -> "Writer":
        return (self.add("\n") if self._length else self).add(text, kind, step)

    def section(self, title: str, tone: str | None = None) -> Section:
        return Section(title, "".join(self._parts), None, tone, tuple(self._marks))


def facts(title: str, pairs: Mapping[str, str | None], tone: str | None = None) -> Section:
    """Names and values in two columns, without the values that are `None`."""
    known = {name: value for name, value in pairs.items() if value is not None}
    width = max(map(len, known), default=0) + 2
    writer = Writer()
    for name, value in known.items():
        writer.line(name.ljust(width), "quiet").add(value)
    return writer.section(title, tone)


def changed_lines(title: str, lines: list[str]) -> Section:
    """Lines that start with `+` or `-`, marked as such."""
    writer = Writer()
    for line in lines:
        writer.line(line, {"+": "added", "-": "removed"}.get(line[:1]))
    return writer.section(title)


def text_section(title: str, text: str, tone: str | None = None, language: str | None = None) -> Section:
    """Text in the language that it seems to be in. JSON is indented, and otherwise stays as it was written."""
    head = text[:_SNIFFED]
    if "\x00" in head:
        return Section(title, f"[binary, {len(text):,} characters]", None, tone)
    if _JSON_START.match(head):
        if len(text) > _LONGEST_FORMATTED:
            return Section(title, text, "json", tone)
        from msgspec import DecodeError
        from msgspec.json import format as indent

        try:
            return Section(title, indent(text), "json", tone)
        except (DecodeError, ValueError, RecursionError):
            pass
    return Section(title, text, language or _language(head), tone)


def json_section(title: str, value: Any) -> Section:
    return Section(title, json.dumps(_without_binary(value), indent=2, ensure_ascii=False, default=str), "json")


def readable(content: Content) -> str:
    """Like `text_of`, but says what each image or document is."""
    if isinstance(content, str) or not has_media(content):
        return text_of(content)
    return "\n".join(_placeholder(block) if has_media([block]) else text_of([block]) for block in content)


def block_sections(title: str, blocks: list[Block], *, calls: bool) -> Iterator[Section]:
    """A section per block, in order. Text gets the title; `calls` keeps the tool calls among them."""
    for block in blocks:
        kind = str(block.get("type"))
        if kind == "text" or has_media([block]):
            yield text_section(title, readable([block]))
        elif kind in ("thinking", "redacted_thinking"):
            yield text_section("Thinking", str(block.get("thinking") or "[encrypted]"))
        elif kind == "compaction":
            yield text_section("Compaction", text_of([block]) or "[encrypted]")
        elif kind == "tool_result":
            content = block.get("content")
            text = readable(content) if isinstance(content, str | list) else ""
            yield text_section(f"Result · {block.get('tool_use_id')}", text, "error" if block.get("is_error") else None)
        elif kind == "tool_use":
            if calls:
                yield json_section(f"Call · {block.get('name')} · {block.get('id')}", block.get("input"))
        else:
            yield text_section(kind.replace("_", " ").capitalize(), text_of([block]))


def _language(head: str) -> str | None:
    if head.startswith("Traceback (most recent call last)"):
        return "pytb"
    if _DIFF.search(head):
        return "diff"
    return "markdown" if _MARKDOWN.search(head) else None


def _placeholder(block: Block) -> str:
    source = block.get("source")
    source = source if isinstance(source, dict) else {}
    data = source.get("data")
    about = [source.get("media_type"), _size(data) if isinstance(data, str) else str(source.get("url") or "")[:80]]
    return f"[{', '.join(str(part) for part in (block.get('type'), *about) if part)}]"


def _size(base64: str) -> str:
    size = len(base64) * 3 // 4
    return f"{size:,} bytes" if size < 10_000 else f"{size // 1000:,} kB"


def _without_binary(value: Any) -> Any:
    if isinstance(value, str):
        return f"[{match[1]}, {_size(value)}]" if (match := _DATA_URL.match(value)) else value
    if isinstance(value, list):
        return [_without_binary(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "base64" and isinstance(value.get("data"), str):
        return {**value, "data": f"[{_size(value['data'])}]"}
    return {key: _without_binary(each) for key, each in value.items()}
