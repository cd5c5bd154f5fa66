"""What a request says, free of its spelling, as a chain of links with one key for the whole history."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from tracer.jsonio import encode
from tracer.model import Block, Json, Result, Tool, blocks_of, text_of
from tracer.replay.masks import Masks
from tracer.wire import WireMessage

# An SDK's objects gain empty and derived fields on their way back into a request; these are what the model wrote.
_SAID = {"text": ("text",), "thinking": ("thinking", "signature"), "tool_use": ("id", "toolset_name", "name", "input")}


@dataclass(slots=True, eq=False)
class Part:
    """One block of a message."""

    role: str
    value: Json
    """As it is compared: without cache markers and empty fields, and with the masks applied."""
    digest: int
    hidden: list[str]
    block: Block
    """As it came."""
    call: str | None
    """For a tool's result: the call that it answers."""

    @property
    def text(self) -> str:
        return text_of(blocks_of(self.block.get("content")))


@dataclass(slots=True, eq=False)
class Link:
    """A history, as its last message and the history before that."""

    parent: "Link | None" = None
    parts: list[Part] = field(default_factory=list)
    key: int = 0
    size: int = 0
    """How many parts the whole history has."""
    next: "dict[WireMessage, Link]" = field(default_factory=dict)

    def add(self, parts: list[Part]) -> "Link":
        """How blocks are split over messages does not change the key, nor does the order of parallel results."""
        key = self.key
        for part in parts:
            key = hash((key, part.digest)) if part.call is None else key + part.digest
        return Link(self, parts, key, self.size + len(parts))

    def back(self) -> Iterator["Link"]:
        link = self
        while link.parent is not None:
            yield link
            link = link.parent

    def since(self, size: int = 0) -> list[tuple[Part, int, int]]:
        """The parts after the first `size`, with their message's and block's place; results in a fixed order."""
        chain = list(self.back())[::-1]
        placed = [
            (part, message, block)
            for message, link in enumerate(chain)
            if link.size > size
            for block, part in enumerate(link.parts)
        ]
        placed = placed[len(placed) - (self.size - size) :]
        return [
            each
            for _, stretch in groupby(placed, lambda each: each[0].call is None)
            for each in sorted(stretch, key=lambda each: each[0].call or "")
        ]


@dataclass(slots=True)
class Terms:
    """A request besides its messages: `system`, `tools` by name, and the other parameters."""

    value: Json
    hidden: list[str]
    whole: bool = True
    """False for an import, which knows only some of them."""

    def seen_by(self, recorded: "Terms") -> Json:
        """As much of the value as the recording can judge."""
        if recorded.whole:
            return self.value
        seen = {key: self.value[key] for key in recorded.value if key in self.value}
        if "tools" in seen:
            known = recorded.value["tools"]
            seen["tools"] = {
                name: {key: each for key, each in tool.items() if key in known.get(name, tool)}
                for name, tool in seen["tools"].items()
            }
        return seen


class Speller:
    """Brings both sides of a comparison into one spelling."""

    def __init__(self, masks: Masks, ignore: Collection[str]) -> None:
        self.masks, self.ignore = masks, ignore
        self._known: dict[tuple[str | None, int], tuple[object, Json | None, Terms]] = {}

    def terms(self, system: str | None, tools: list[Tool] | None, options: Json | None) -> Terms:
        """`options` is `None` where the source does not hold them."""
        known = self._known.get((system, id(tools)))
        if known is None or known[1] != options:
            known = self._known[system, id(tools)] = tools, options, self._terms(system, tools, options)
        return known[2]

    def _terms(self, system: str | None, tools: list[Tool] | None, options: Json | None) -> Terms:
        by_name = {tool.name: _lean(tool.model_dump(exclude={"name"}), deep=False) for tool in tools or ()}
        value = _lean({"system": system or None, "tools": by_name or None, **(options or {})}, deep=False)
        return Terms(*self.masks.hide({k: v for k, v in value.items() if k not in self.ignore}), options is not None)

    def parts(self, message: WireMessage) -> list[Part]:
        blocks = (block for block in message.blocks if block.get("type") != "text" or block.get("text"))
        return [self.part(message.role, block) for block in blocks]

    def result(self, result: Result) -> Part:
        block = {"type": "tool_result", "tool_use_id": result.call, "content": result.content}
        return self.part("user", {**block, "is_error": result.is_error, "status": "running" * result.running})

    def part(self, role: str, block: Block) -> Part:
        kind, call = block.get("type"), None
        if kind == "tool_result":
            call = str(block.get("tool_use_id"))
            value = {"type": kind, "tool_use_id": call, **({} if "results" in self.ignore else _outcome(block))}
        elif role == "assistant" and kind in _SAID:
            value = {"type": kind, **{key: block[key] for key in _SAID[kind] if block.get(key) is not None}}
        else:
            value = _lean(block)
        value, hidden = self.masks.hide(value)
        return Part(role, value, hash((role, encode(value, sort_keys=True))), hidden, block, call)


def is_error(block: Block) -> bool:
    return bool(block.get("is_error")) or block.get("status") == "failed"


def _outcome(block: Block) -> Json:
    content = block.get("content")
    if not isinstance(content, str):
        content = _lean(blocks_of(content))
        if not content or (len(content) == 1 and content[0].keys() == {"type", "text"}):
            content = text_of(content)
    return {"is_error": is_error(block), "content": content, "running": block.get("status") == "running"}


def _lean(value: Any, deep: bool = True) -> Any:
    if isinstance(value, list):
        return [_lean(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _lean(each) if deep and key != "input" else each
        for key, each in value.items()
        if each is not None and key != "cache_control"
    }
