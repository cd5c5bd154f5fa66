"""What several rules need to know about calls."""

from typing import Any

from tracer.analysis.effects import Effect, likely_effect
from tracer.analysis.provenance import values
from tracer.analysis.watcher import Watcher
from tracer.model import Call, Setup, Tool
from tracer.text import one_line


class Calls(Watcher):
    """A shared index of the tools in force and the calls made. It spares rules from reading a stored run again."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool] | None = None
        """`None` when the source does not say."""
        self.by_step: dict[int | None, Call] = {}
        self.effects: dict[int, Effect] = {}

    def on_setup(self, setup: Setup) -> None:
        self.tools = None if setup.tools is None else {tool.name: tool for tool in setup.tools}

    def on_call(self, call: Call) -> None:
        index = call.index
        self.by_step[index] = call
        self.effects[index] = likely_effect(call, self.tool(call.name))

    def tool(self, name: str) -> Tool | None:
        return self.tools.get(name) if self.tools else None


def leaves(arguments: Any) -> list[tuple[str, str]]:
    """Each string and number in a call's arguments, as text, with the name of its field."""
    return [(key, str(leaf)) for _, key, leaf in values.leaves(arguments)]


def shown(call: Call) -> str:
    return f"{one_line(call.name, 60)}({call.summary()})"


def listed(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(one_line(name, 60) for name in names[:most]) + more
