"""What is in the context as a run goes on, and what keeping it there costs. The work per step is constant."""

import heapq
from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from tracer.analysis.cost import rates
from tracer.analysis.tokens import estimate
from tracer.analysis.watcher import Watcher
from tracer.model import Call, Message, Notice, Result, Setup, Step, Turn, Usage

Part = Literal["system", "tools", "messages", "results"]


class Prompt(Struct):
    """One turn's prompt. The four parts are estimates; `scale` brings them to what the API reported."""

    system: int
    tools: int
    messages: int
    results: int
    scale: float
    total: int
    biggest: int | None
    """The step of the largest result."""
    usage: Usage
    model: str | None

    @property
    def parts(self) -> tuple[int, int, int, int]:
        return self.system, self.tools, self.messages, self.results


class Stay(Struct):
    """A result was in the prompts from number `first` up to `stop`, counted from 0."""

    tokens: int
    first: int
    stop: int | None = None


class Carried(NamedTuple):
    turns: int
    tokens: int
    """Its size, summed over those turns."""
    cost_usd: float | None


_Sums = tuple[float, float, float, int]
"""Running sums over the prompts, so that any result's cost is one subtraction: of their scales, of the cost of an
estimated token that the prompt before had too, of the cost of a new one, and of the prompts that have no price."""


class Context(Watcher):
    """Feed it every step."""

    def __init__(self) -> None:
        self.prompts: list[Prompt] = []
        self.stays: dict[int, Stay] = {}
        """By step."""
        self.model: str | None = None
        self.size: dict[Part, int] = {"system": 0, "tools": 0, "messages": 0, "results": 0}
        """What the next prompt would hold."""
        self._held: dict[int, tuple[Part, int]] = {}
        self._by_size: list[tuple[int, int]] = []
        self._by_age: deque[int] = deque()
        self._system = self._cleared = 0
        self._knows_setup = self._has_hole = False
        self._sums: list[_Sums] = [(0, 0, 0, 0)]

    def on_setup(self, setup: Setup) -> None:
        system = estimate(setup.system or "")
        self.size["system"] += system - self._system
        self.size["tools"] = max(0, setup.tokens - system)
        self._system, self._knows_setup = system, setup.tools is not None

    def on_message(self, message: Message) -> None:
        self._hold(message, "system" if message.role == "system" else "messages")

    def on_turn(self, turn: Turn) -> None:
        held, by_size = self._held, self._by_size
        if turn.cleared_tokens:
            self._clear(turn.cleared_tokens)
        while by_size and by_size[0][1] not in held:
            heapq.heappop(by_size)
        system, tools, messages, results = self.size.values()
        estimated = system + tools + messages + results
        total = turn.context_tokens or estimated
        # Where the source does not hold all content, that makes up the rest.
        is_partial = total > estimated and (self._has_hole or not self._knows_setup)
        scale = total / estimated if estimated and not is_partial else 1
        biggest, model = by_size[0][1] if by_size else None, turn.model
        self.model = model or self.model
        self.prompts.append(
            Prompt(system, tools, messages, results, scale, total, biggest, turn.usage, turn.priced_as or model)
        )
        for block in turn.content:
            if block.get("type") == "compaction":
                self._release(held)
        self._hold(turn, "messages")

    def on_call(self, call: Call) -> None:
        self._hold(call, "messages")

    def on_result(self, result: Result) -> None:
        index, tokens = result.index, result.tokens
        self._hold(result, "results")
        self.stays[index] = Stay(tokens, len(self.prompts))
        heapq.heappush(self._by_size, (-tokens, index))
        self._by_age.append(index)

    def on_notice(self, notice: Notice) -> None:
        self._has_hole |= notice.reason == "unseen"
        self._release(notice.dropped)

    @property
    def total(self) -> int:
        """An estimate of the next prompt, with what the API counted and the source does not hold."""
        last = self.prompts[-1] if self.prompts else None
        unseen = 0 if last is None else last.total - round(sum(last.parts) * last.scale)
        return sum(self.size.values()) + unseen

    def holds(self, step: int) -> bool:
        return step in self._held

    def results(self) -> list[int]:
        """The steps of the results in the context, the largest first."""
        return [step for _, step in sorted(self._by_size) if step in self._held]

    def carried(self, step: int) -> Carried:
        """What a result has cost so far."""
        stay = self.stays[step]
        first, stop = stay.first, len(self.prompts) if stay.stop is None else stay.stop
        if stop <= first:
            return Carried(0, 0, 0.0)
        if stop >= len(self._sums):
            self._sum_up(stop)
        scale_before, _, new_before, unpriced_before = self._sums[first]
        _, old_entered, new_entered, _ = self._sums[first + 1]
        scale, old, _, unpriced = self._sums[stop]
        cost = stay.tokens * (new_entered - new_before + old - old_entered) if unpriced == unpriced_before else None
        return Carried(stop - first, round(stay.tokens * (scale - scale_before)), cost)

    def _hold(self, step: Step, part: Part) -> None:
        tokens = step.tokens
        self._held[step.index] = part, tokens
        self.size[part] += tokens

    def _clear(self, tokens: int) -> None:
        """The server says how much it cleared, not what: it takes the oldest results first."""
        while self._by_age and self._cleared + (size := self.stays[self._by_age[0]].tokens) / 2 < tokens:
            oldest = self._by_age.popleft()
            self._cleared += size if oldest in self._held else 0
            self._release([oldest])

    def _release(self, steps: Iterable[int]) -> None:
        held, size, stop = self._held, self.size, len(self.prompts)
        for index in held.keys() & steps:
            part, tokens = held.pop(index)
            size[part] -= tokens
            if part == "results":
                self.stays[index].stop = stop
        if len(self._by_size) > 2 * len(held):  # as after a compaction, which is cheaper to take at once
            self._by_size[:] = sorted(each for each in self._by_size if each[1] in held)

    def _sum_up(self, stop: int) -> None:
        """Put off until a cost is asked for, since it needs the price data."""
        done = len(self._sums) - 1
        scale, old_cost, new_cost, unpriced = self._sums[-1]
        old_tokens = self.prompts[done - 1].total if done else 0
        for prompt in self.prompts[done:stop]:
            scale += prompt.scale
            if prices := _token_prices(prompt, old_tokens):
                old_cost += prices[0] * prompt.scale
                new_cost += prices[1] * prompt.scale
            else:
                unpriced += 1
            self._sums.append((scale, old_cost, new_cost, unpriced))
            old_tokens = prompt.total


def _token_prices(prompt: Prompt, old_tokens: int) -> tuple[float, float] | None:
    """What a token cost in the part of the prompt that the last turn had too, and in the new part.

    Cache reads cover the start of the prompt. List prices only set the shares of the turn's real cost.
    """
    usage, total = prompt.usage, prompt.total
    if (cost := usage.cost_usd) is None or (plain := usage.input_tokens) is None or not (listed := rates(prompt.model)):
        return None
    plain_rate, read_rate, write_rate, output_rate = listed
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    fresh_cost = plain * plain_rate + written * write_rate
    whole = fresh_cost + read * read_rate + (usage.output_tokens or 0) * output_rate
    factor = cost / whole if whole else 0
    fresh = fresh_cost / (plain + written or 1)
    if old_tokens > total:
        old_tokens = total
    if read <= old_tokens:
        old_share, new_share = read / (old_tokens or 1), 0.0
    else:
        old_share, new_share = 1, min(1, (read - old_tokens) / (total - old_tokens or 1))
    saved = fresh - read_rate
    return factor * (fresh - old_share * saved), factor * (fresh - new_share * saved)
