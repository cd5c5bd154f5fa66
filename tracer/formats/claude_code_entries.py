"""A Claude Code transcript between its rows and its runs."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from tracer.model import Block, Json
from tracer.wire import Params

MAIN = ""


class Entry(msgspec.Struct, gc=False):
    """One thing that happened: a row, or all the rows of one answer."""

    kind: Literal["user", "system", "assistant", "summary", "turn", "attempt"]
    content: list[Block]
    number: int = 0
    """Of an answer's first row."""
    started: float | None = None
    request_id: str | None = None
    ended: float | None = None
    line: int = 0
    fraction: float = 0
    """How far into the file it stands."""
    follows: int = 0
    """The number of the answer that it comes after."""
    results: tuple[tuple[Block, float | None], ...] = ()
    """Each with the milliseconds since its call."""
    injected: bool = False
    fields: Json | None = None
    """An answer's whole message, or how an attempt failed."""
    setup: Params | None = None
    denied: bool = False


@dataclass
class Chain:
    """The conversation of the main agent or of one sub-agent."""

    entries: deque[Entry] = field(default_factory=deque)
    facts: dict[str, str] = field(default_factory=dict)
    prompt: str = ""
    has_answer: bool = False


class Caller(NamedTuple):
    chain: str
    call: str
    description: str


class Portion(NamedTuple):
    """Each but the last holds only more of the main chain."""

    session: str | None
    title: str | None
    chains: dict[str, Chain]
    callers: dict[str, Caller]
    """The calls that start sub-agents, by their id, their prompt and the agent's id."""
    is_last: bool = False
