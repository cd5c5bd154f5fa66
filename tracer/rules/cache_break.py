from dataclasses import dataclass

from tracer.analysis.ledger_cache import CacheWatch, Cause
from tracer.model import Evidence, Finding, Turn
from tracer.rules.base import Rule
from tracer.rules.checker import Checker
from tracer.text import dollars, plural

_FIXES: dict[Cause, str] = {
    "model": "Keep one model for a conversation, and give work for another model to a sub-agent.",
    "tools": "Keep the tools and their order fixed for the whole run.",
    "system": "Keep the system prompt fixed, and put what changes, such as the time, in the newest message.",
    "parameters": "Keep tool_choice and thinking the same from turn to turn.",
    "history": "Only append to the history. If you must trim it, do so seldom and by a lot.",
}


@dataclass(slots=True)
class _Losses:
    finding: Finding
    turns: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0


class CacheBreak(Rule):
    """A change to the start of the prompt that threw the cache away.

    ## What it flags

    A turn that read less from the prompt cache than the turn before had put there, after a change of model, tools,
    system prompt, `tool_choice`, `thinking` or earlier messages. It names the change, the tokens lost and what they
    cost above a cache hit. Breaks with one cause are one note.

    It needs the cache figures that the API reports. A cache that only expired, and a compaction that halves the
    prompt, are not flagged; `tracer show RUN --ledger` lists those too.

    ## Why it matters

    The cache matches from the first token on, so one changed character loses everything after it. Those tokens then
    cost about ten times as much, and the answer starts later.

    ## Example

        turn 1: system = "It is 10:41:07. You are…"   12,000 tokens cached
        turn 2: system = "It is 10:41:12. You are…"   none of them read

    ## How to fix it

    Order the prompt from what never changes to what always does, and only append. Put the time and other changing
    facts in the newest message. Build the list of tools in a fixed order.
    """

    name = "cache-break"
    severity = "note"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.cache = checker.shared(CacheWatch)
        self.losses: dict[Cause, _Losses] = {}
        self.last_size = 0

    def on_turn(self, turn: Turn) -> None:
        lost, size = self.cache.latest, turn.context_tokens or 0
        compacted, self.last_size = size * 2 < self.last_size, size
        if lost is None or lost.cause not in _FIXES or (compacted and lost.cause == "history"):
            return
        if lost.cause not in self.losses:
            read = turn.usage.cache_read_tokens
            evidence = [
                Evidence(text=f"The first break: {read:,} of {size:,} tokens came from the cache.", step=lost.step)
            ]
            self.losses[lost.cause] = _Losses(self.report(turn, "", _FIXES[lost.cause], evidence=evidence))
        losses = self.losses[lost.cause]
        losses.turns += 1
        losses.tokens += lost.lost_tokens
        losses.cost_usd = None if losses.cost_usd is None or lost.cost_usd is None else losses.cost_usd + lost.cost_usd
        cost = "cost unknown" if losses.cost_usd is None else f"about {dollars(losses.cost_usd)} more"
        losses.finding.message = (
            f"The prompt cache was lost on {plural(losses.turns, 'turn')} because {lost.change}: "
            f"{losses.tokens:,} tokens were read afresh ({cost})."
        )
        self.revised(losses.finding)
