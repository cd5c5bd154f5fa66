"""What is in the context as a run goes on, and what keeping it there costs. The work per step is constant."""

import heapq
from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tracer.analysis.cost import rates
from tracer.analysis.tokens import estimate
from tracer.analysis.watcher import Watcher
from tracer.model import Call, Message, Notice, Result, Setup, Step, Turn, Usage

Part = Literal["system", "tools", "messages", "results"]


@dataclass(slots=True)
class Prompt:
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


@dataclass(slots=True)
class Stay:
    """A result was in the prompts from number `first` up to `stop`, counted from 0."""

    tokens: int
    first: int
    stop: int | None = None


class Carried(NamedTuple):
    turns: int
    tokens: int
    """Its size, summed over those turns."""
    cost_usd: float | None


class _Sums(NamedTuple):
    """Running sums over the prompts, so that any result's cost is one subtraction."""

    scale: float
    old_cost: float
    """Of one estimated token that the prompt before had too."""
    new_cost: float
    unpriced: int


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
        self._sums = [_Sums(0, 0, 0, 0)]

    def on_setup(self, setup: Setup) -> None:
        system = estimate(setup.system or "")
        self.size["system"] += system - self._system
        self.size["tools"] = max(0, setup.tokens - system)
        self._system, self._knows_setup = system, setup.tools is not None

    def on_message(self, message: Message) -> None:
        self._hold(message, "system" if message.role == "system" else "messages")

    def on_turn(self, turn: Turn) -> None:
        held, by_age, by_size = self._held, self._by_age, self._by_size
        # The server says how much it cleared, not what: it takes the oldest results first.
        while turn.cleared_tokens and by_age and self._cleared + self.stays[by_age[0]].tokens / 2 < turn.cleared_tokens:
            self._cleared += self._release(by_age.popleft())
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
                for index in list(held):
                    self._release(index)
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
        for index in notice.dropped:
            self._release(index)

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
        self._sum_up()
        before, entered, last = self._sums[first], self._sums[first + 1], self._sums[stop]
        cost = entered.new_cost - before.new_cost + last.old_cost - entered.old_cost
        return Carried(
            stop - first,
            round(stay.tokens * (last.scale - before.scale)),
            stay.tokens * cost if last.unpriced == before.unpriced else None,
        )

    def _hold(self, step: Step, part: Part) -> None:
        tokens = step.tokens
        self._held[step.index] = part, tokens
        self.size[part] += tokens

    def _release(self, index: int) -> int:
        part, tokens = self._held.pop(index, ("messages", 0))
        self.size[part] -= tokens
        if part == "results":
            self.stays[index].stop = len(self.prompts)
        return tokens

    def _sum_up(self) -> None:
        """Put off until a cost is asked for, since it needs the price data."""
        for number in range(len(self._sums) - 1, len(self.prompts)):
            prompt, sums = self.prompts[number], self._sums[-1]
            prices = _token_prices(prompt, self.prompts[number - 1].total if number else 0)
            old, new = prices or (0, 0)
            self._sums.append(
                _Sums(
                    sums.scale + prompt.scale,
                    sums.old_cost + old * prompt.scale,
                    sums.new_cost + new * prompt.scale,
                    sums.unpriced + (prices is None),
                )
            )


def _token_prices(prompt: Prompt, old_tokens: int) -> tuple[float, float] | None:
    """What a token cost in the part of the prompt that the last turn had too, and in the new part.

    Cache reads cover the start of the prompt. List prices only set the shares of the turn's real cost.
    """
    usage = prompt.usage
    if usage.cost_usd is None or usage.input_tokens is None or (listed := rates(prompt.model)) is None:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    fresh_cost = usage.input_tokens * listed.input + written * listed.cache_write
    whole = fresh_cost + read * listed.cache_read + (usage.output_tokens or 0) * listed.output
    factor = usage.cost_usd / whole if whole else 0
    fresh = fresh_cost / max(1, usage.input_tokens + written)
    old_tokens = min(old_tokens, prompt.total)
    old_share = min(1, read / max(1, old_tokens))
    new_share = min(1, max(0, read - old_tokens) / max(1, prompt.total - old_tokens))
    old, new = (factor * (share * listed.cache_read + (1 - share) * fresh) for share in (old_share, new_share))
    return old, new
