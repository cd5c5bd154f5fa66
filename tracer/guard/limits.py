"""Caps on a run."""

import json
from collections import Counter
from typing import Any

from xxhash import xxh3_128_digest

from tracer.guard.policy import Policy
from tracer.guard.verdicts import PAGE_NOTE, deny
from tracer.model import Attempt, Call, Decision, Notice, Result, Step, Turn, Usage
from tracer.text import plural


def canonical(name: str, arguments: Any) -> bytes:
    """The same for two calls that differ only in the order of their keys, or in 5 against 5.0."""
    plain = json.loads(json.dumps(arguments), parse_float=lambda s: int(n) if (n := float(s)).is_integer() else n)
    return json.dumps([name, plain], sort_keys=True).encode()


def spent_in(step: Step) -> tuple[Usage, int] | None:
    """The usage and the turns that a step counts for."""
    if isinstance(step, Turn) or (isinstance(step, Attempt) and step.usage.total_tokens is not None):
        return step.usage, int(isinstance(step, Turn))
    return None


class Meter:
    """A run may use all that a cap allows, but not ask the model again once it has."""

    def __init__(self, policy: Policy, started_at: float | None = None) -> None:
        self._policy, self._limits = policy, policy.limits
        self.turns = 0
        self.usage: Usage | None = None
        self._family = [self]
        self._started_at = started_at
        self._oversized: dict[int, Result] = {}
        self._counts_repeats = bool(self._limits.repeats or any(tool.repeats for tool in policy.tools.values()))
        self._made: Counter[bytes] = Counter()
        self._times_made: dict[int, int] = {}

    def join(self, parent: "Meter") -> None:
        """A sub-agent draws on the same tokens, money and time as the run that started it."""
        self._family, self._started_at = parent._family, parent._started_at
        self._family.append(self)

    def spend(self, usage: Usage, turns: int) -> None:
        self.turns += turns
        self.usage = usage if self.usage is None else self.usage + usage

    def feed(self, step: Step) -> None:
        if self._started_at is None:
            self._started_at = step.at
        if spent := spent_in(step):
            self.spend(*spent)
        elif isinstance(step, Call) and self._counts_repeats:
            key = xxh3_128_digest(canonical(step.name, step.arguments))
            self._made[key] += 1
            self._times_made[step.index] = self._made[key]
        elif isinstance(step, Result) and step.tokens > (self._limits.result_tokens or step.tokens):
            # A page from the guarded loop can come out a little over: masks are longer than short secrets.
            if not (PAGE_NOTE in step.text[-200:] and step.tokens < 2 * (self._limits.result_tokens or 0) + 64):
                self._oversized[step.index] = step
        elif isinstance(step, Notice):
            for index in step.dropped:
                self._oversized.pop(index, None)

    def before_request(self, now: float | None) -> Decision | None:
        begun = any(each.turns for each in self._family)
        return self._exceeded(now, reaching=True) if begun else self._result_size()

    def on_call(self, call: Call) -> Decision | None:
        most, made = self._policy.tool(call.name).repeats or self._limits.repeats, self._times_made.get(call.index, 0)
        if most and made > most:
            reason = f"{call.name} was called {made} times with the same arguments, and the cap is {most}."
            return deny(reason, rule="limits.repeats")
        return self._exceeded(call.at, reaching=False)

    def _exceeded(self, now: float | None, *, reaching: bool) -> Decision | None:
        spent = [each.usage for each in self._family if each.usage is not None] or [Usage()]
        usage = sum(spent[1:], spent[0])
        seconds = None if now is None or self._started_at is None else now - self._started_at
        for name, used in (
            ("turns", self.turns),
            ("tokens", usage.total_tokens),
            ("cost_usd", usage.cost_usd),
            ("seconds", seconds),
        ):
            if (cap := getattr(self._limits, name)) is None:
                continue
            if used is None:
                return deny(f"The run's {name} is unknown, so its cap cannot be kept.", rule=f"limits.{name}")
            if used > cap or (reaching and used == cap):
                reason = f"The run has used {_amount(name, used)}, and the cap is {_amount(name, cap)}."
                return deny(reason, rule=f"limits.{name}")
        return self._result_size()

    def _result_size(self) -> Decision | None:
        for result in self._oversized.values():
            size = f"about {result.tokens:,} tokens, and the cap is {self._limits.result_tokens:,}"
            return deny(f"A result of {result.name} in turn {result.turn} has {size}.", rule="limits.result_tokens")
        return None


def _amount(name: str, value: float) -> str:
    if name == "cost_usd":
        return f"${value:,.4f}"
    return f"{value:,.1f} seconds" if name == "seconds" else plural(int(value), name.removesuffix("s"))
