import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from tracer.analysis.cost import price
from tracer.wire import Bill


@pytest.mark.parametrize("vendor", ["anthropic", "openai", "google", "deepseek"])
def test_remembered_rates_give_what_the_library_does(vendor):
    chance, compared = random.Random(vendor), 0
    for model in next(each for each in providers if each.id == vendor).models:
        for _ in range(6):
            whole = chance.choice([50, 9000, 200_000, 200_001, 700_000])
            read, written = (chance.choice([0, chance.randrange(whole // 2)]) for _ in range(2))
            units = {"input_tokens": whole, "output_tokens": chance.randrange(5000), "cache_read_tokens": read}
            units |= {"cache_write_tokens": written, "cache_write_1h_tokens": written // chance.choice([2, 10**9])}
            units = {name: count for name, count in units.items() if count}
            at, variant = chance.uniform(1.70e9, 1.80e9), chance.choice([None, {"speed": "fast"}])
            try:
                expected = calc_price(
                    Usage(**units),
                    model.id,
                    provider_id=vendor,
                    genai_request_timestamp=datetime.fromtimestamp(at, UTC),
                    price_context=variant,
                )
            except LookupError:
                continue
            assert price([Bill(model.id, units, variant)], vendor, at)[0] == pytest.approx(float(expected.total_price))
            compared += 1
    assert compared > 10


def test_figures_that_contradict_each_other_have_no_cost():
    assert price([Bill("claude-sonnet-4-5", {"input_tokens": 5, "cache_read_tokens": 9})], None, None) == (None, None)
