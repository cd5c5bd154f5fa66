"""Prices and context windows, from the data bundled with genai-prices."""

import operator
import time
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tracer.wire import Bill

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


@lru_cache(maxsize=256)
def _look_up(model: str | None, provider: str | None) -> "tuple[ModelInfo, Provider] | None":
    """A model served through another vendor's API is looked up by its name alone."""
    if not model:
        return None
    from genai_prices import Usage, calc_price

    for provider_id in dict.fromkeys((provider, None)):
        try:
            found = calc_price(Usage(), model, provider_id=provider_id)
        except LookupError:
            continue
        return found.model, found.provider
    return None


def price(bills: Sequence[Bill], provider: str | None, at: float | None) -> tuple[float | None, str | None]:
    """The cost in dollars and the model whose prices gave it. One unknown model makes the cost unknown."""
    if not bills:
        return None, None
    total, priced_as = 0.0, None
    minute = int((time.time() if at is None else at) // 60)  # prices change by the day or by the time of day
    for bill in bills:
        tariff = _tariff(bill.model, provider, minute, tuple(bill.variant.items()) if bill.variant else ())
        if tariff is None:
            return None, None
        try:
            total += tariff.cost(bill.units)
        except ValueError:  # figures that contradict each other
            return None, None
        priced_as = tariff.model
    return total, priced_as


_Line = tuple[float, tuple[float, ...]]


class _Tariff(NamedTuple):
    """Asking genai-prices is slow. Within a tier a price is linear, so each unit's rate is asked for once."""

    model: str
    tier_starts: list[int]
    exact: Callable[[dict[str, int]], Decimal]
    lines: dict[Hashable, _Line]

    def cost(self, units: dict[str, int]) -> float:
        whole, written = units.get("input_tokens", 0), units.get("cache_write_tokens", 0)
        if units.get("cache_read_tokens", 0) + written > whole or units.get("cache_write_1h_tokens", 0) > written:
            raise ValueError("a part is larger than its whole")
        tier = bisect_left(self.tier_starts, whole)
        if (line := self.lines.get(key := (tier, *units))) is None:
            line = self.lines[key] = _line_through(self.exact, units, self.tier_starts[tier - 1] if tier else 0)
        return round((line[0] + sum(map(operator.mul, line[1], units.values()))) * 1e12) / 1e12


_tariffs: dict[Hashable, _Tariff] = {}
"""By the prices in force, which most minutes share."""


@lru_cache(maxsize=256)
def _tariff(
    name: str | None, provider: str | None, minute: int, variant: tuple[tuple[str, str], ...]
) -> _Tariff | None:
    if (found := _look_up(name, provider)) is None:
        return None
    (model, vendor), when, context = found, datetime.fromtimestamp(minute * 60, UTC), cast(Any, dict(variant) or None)
    prices = vars(model.get_prices(when, context)).values()
    if (key := (vendor.id, model.id, *map(id, prices))) not in _tariffs:
        from genai_prices import Usage

        def exact(units: dict[str, int]) -> Decimal:
            found = model.calc_price(Usage(**units), vendor, genai_request_timestamp=when, price_context=context)
            return found.total_price

        starts = sorted({tier.start for each in prices for tier in getattr(each, "tiers", ())})
        _tariffs[key] = _Tariff(model.id, starts, exact, {})
    return _tariffs[key]


def _line_through(exact: Callable[[dict[str, int]], Decimal], units: dict[str, int], tier_start: int) -> _Line:
    """The fixed cost and each unit's rate, from a point well inside the tier, where every unit can grow by one."""
    point = dict.fromkeys(units, 1) | {"input_tokens": tier_start + 100}
    point |= {"cache_write_tokens": 10} if units.get("cache_write_tokens") else {}
    base = exact(point)
    slopes = {name: exact({**point, name: count + 1}) - base for name, count in point.items()}
    fixed = base - sum(slopes[name] * count for name, count in point.items())
    return float(fixed), tuple(float(slopes[name]) for name in units)


def context_window(model: str | None) -> int | None:
    """The first call loads the price data, which is slow."""
    found = _look_up(model, None)
    return None if found is None else found[0].context_window


class Rates(NamedTuple):
    """List prices in dollars a token."""

    input: float
    cache_read: float
    cache_write: float
    output: float


@lru_cache(maxsize=256)
def rates(model: str | None) -> Rates | None:
    size = 1000
    found = []
    for field in ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"):
        units: dict[str, int] = {field: size} if field == "output_tokens" else {"input_tokens": size, field: size}
        cost, _ = price([Bill(model, units)], None, None)
        if cost is None:
            return None
        found.append(cost / size)
    return Rates(*found)
