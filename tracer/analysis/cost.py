"""Prices and context windows, from the data bundled with genai-prices."""

from collections.abc import Sequence
from datetime import UTC, datetime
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
    from genai_prices import Usage

    total, priced_as = 0.0, None
    when = None if at is None else datetime.fromtimestamp(at, UTC)
    for bill in bills:
        if (found := _look_up(bill.model, provider)) is None:
            return None, None
        model, vendor = found
        try:
            cost = model.calc_price(
                Usage(**bill.units),
                vendor,
                genai_request_timestamp=when,
                price_context=cast(Any, bill.variant),
            )
        except ValueError:  # figures that contradict each other
            return None, None
        total, priced_as = total + float(cost.total_price), model.id
    return total, priced_as


def context_window(model: str | None) -> int | None:
    """The first call loads the price data, which takes about half a second."""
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
