"""Checking the names in the cases against the tools that the runs had on offer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from tracer.errors import TracerError
from tracer.evaluate.cases import Case
from tracer.evaluate.score import uses_in
from tracer.model import Run, Setup, Tool
from tracer.text import one_line


@dataclass
class Offer:
    names: set[str] = field(default_factory=set)
    is_whole: bool = True
    """No run may have had other tools besides."""

    def add(self, runs: Iterable[Run]) -> None:
        for run in runs:
            offers = [step.tools for step in run.steps if isinstance(step, Setup)] or [None]
            tools = [tool for offer in offers for tool in offer or ()]
            used = {use.name for use in uses_in(run)}
            self.names |= used | {tool.name for tool in tools}
            # A gateway can supply tools that no request lists.
            self.is_whole &= None not in offers and bool(tools or not used) and not any(map(_brings_others, tools))


def check_names(cases: Iterable[Case], offers: Sequence[Offer]) -> None:
    """A misspelt name is never called, so forbidding it would always pass."""
    known = {name for offer in offers for name in offer.names}
    if not known or not all(offer.is_whole for offer in offers):
        return
    for case in cases:
        for key in ("expect", "allow", "forbid"):
            for name in getattr(case, key) or ():
                if name not in known:
                    (nearest,) = get_close_matches(name, known, n=1, cutoff=0)
                    raise TracerError(
                        f"The case {one_line(case.name, 60)!r}: `{key}` names {one_line(name, 64)}, which no run had "
                        f"on offer. The nearest is {one_line(nearest, 64)}."
                    )


def _brings_others(tool: Tool) -> bool:
    """An MCP server, a provider's toolset, or a search by the client, such as Claude Code's."""
    kind = tool.type or ""
    return (
        "mcp" in kind or "toolset" in kind or getattr(tool, "execution", None) == "client" or tool.name == "ToolSearch"
    )
