"""A Claude Code transcript between its rows and its runs."""

from collections import deque
from collections.abc import Sequence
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
    results: Sequence[tuple[Block, float | None]] = ()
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


def caller_of(key: str, chain: Chain, callers: dict[str, Caller]) -> Caller | None:
    return callers.get(key) or callers.get(chain.prompt)


class Portion(NamedTuple):
    """A chain, or more of one."""

    key: str
    chain: Chain
    session: str | None
    title: str | None
    caller: Caller | None
    has_main: bool
    """Whether the file holds the main chain too."""
    is_last: bool
    """Of its chain."""
