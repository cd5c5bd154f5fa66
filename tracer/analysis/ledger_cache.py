"""Noticing that a turn lost the prompt cache, and naming what changed."""

from dataclasses import dataclass
from os.path import commonprefix
from typing import Literal

from tracer.analysis.cost import rates
from tracer.analysis.watcher import Watcher
from tracer.model import Notice, Setup, Turn
from tracer.text import duration, one_line, plural

Cause = Literal["model", "tools", "system", "parameters", "history", "expired", "unknown"]

_LEAST_LOSS = 256  # providers cache in blocks, so a small shortfall means nothing
_SHORTEST_LIFE_S = 300
_PREFIX_PARAMETERS = ("tool_choice", "thinking")


@dataclass(frozen=True, slots=True)
class CacheBreak:
    cause: Cause
    change: str
    """What changed, in words."""
    step: int
    """The step that shows the change."""
    lost_tokens: int
    """What was cached before, and had to be read afresh."""
    cost_usd: float | None
    """What that cost above a cache hit, at list prices."""


class CacheWatch(Watcher):
    """Feed it every step. `latest` is the break at the last turn, if there was one."""

    def __init__(self) -> None:
        self.latest: CacheBreak | None = None
        self._turn: Turn | None = None
        self._cached = 0
        self._rewrite: Notice | None = None

    def on_turn(self, turn: Turn) -> None:
        usage = turn.usage
        read = usage.cache_read_tokens
        may_have_lost = read is not None and self._cached - read >= _LEAST_LOSS
        self.latest = self._compare(self._turn, turn, read or 0) if self._turn and may_have_lost else None
        self._turn, self._rewrite, self._cached = turn, None, (read or 0) + (usage.cache_write_tokens or 0)

    def on_notice(self, notice: Notice) -> None:
        if notice.reason == "rewrite":
            self._rewrite = notice

    def _compare(self, before: Turn, turn: Turn, read: int) -> CacheBreak | None:
        if (size := turn.context_tokens) is None:
            return None
        # Usage adds up a server tool's inner requests, so it can exceed the prompt.
        lost = min(self._cached, before.context_tokens or self._cached, size) - read
        if lost < _LEAST_LOSS:
            return None
        cost = None
        if turn.usage.cost_usd is not None and (prices := rates(turn.priced_as or turn.model)):
            cost = lost * ((prices.cache_write if turn.usage.cache_write_tokens else prices.input) - prices.cache_read)
        return CacheBreak(*self._cause(before, turn), lost, cost)

    def _cause(self, before: Turn, turn: Turn) -> tuple[Cause, str, int]:
        """The first change in the order of the prompt, since everything after it is lost anyway."""
        if before.model != turn.model:
            return "model", f"the model changed from {before.model} to {turn.model}", turn.index
        if before.setup_step != turn.setup_step and (old := before.setup) and (new := turn.setup):
            if old.tools != new.tools and not new.inline:
                return "tools", _tools_change(old, new), new.index
            if old.system != new.system:
                return "system", _text_change(old.system or "", new.system or ""), new.index
        for name in _PREFIX_PARAMETERS:
            if before.request.params.get(name) != turn.request.params.get(name):
                return "parameters", f"the request's {name} changed", turn.index
        if self._rewrite is not None:
            dropped = plural(len(self._rewrite.dropped), "earlier step")
            return "history", f"the client edited or removed {dropped}", self._rewrite.index
        if turn.cleared_tokens > before.cleared_tokens:
            return "history", "the server cleared earlier content", turn.index
        if turn.at is not None and before.at is not None and turn.at - before.at > _SHORTEST_LIFE_S:
            return "expired", f"{duration((turn.at - before.at) * 1000)} passed since the turn before", turn.index
        return "unknown", "nothing that the recording shows changed", turn.index


def _tools_change(old: Setup, new: Setup) -> str:
    before, after = ({tool.name: tool for tool in setup.tools or ()} for setup in (old, new))
    changes = [
        *(f"{name} added" for name in after if name not in before),
        *(f"{name} removed" for name in before if name not in after),
        *(f"{name} redefined" for name, tool in after.items() if before.get(name, tool) != tool),
    ]
    return f"the tools changed ({one_line(', '.join(changes) or 'only their order')})"


def _text_change(old: str, new: str) -> str:
    return f"the system prompt changed {first_difference(old, new)}"


def first_difference(old: str, new: str) -> str:
    """Where two texts part, as `from "…" to "…"`."""
    start = max(0, len(commonprefix([old, new])) - 20)  # noqa: RUF071 (text, not paths)
    lead = "…" if start else ""
    return f'from "{lead}{one_line(old[start:], 50)}" to "{lead}{one_line(new[start:], 50)}"'
