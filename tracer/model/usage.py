"""Token counts and cost. `None` means that the source did not say."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from tracer.model.plain import unchecked

Count = Annotated[int, Field(ge=0, lt=2**62)]


class Usage(BaseModel):
    """`input_tokens` never includes cached tokens, whatever the provider does."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cost_usd: float | None = None

    @property
    def prompt_tokens(self) -> int | None:
        """All input, cached or not."""
        if (fresh := self.input_tokens) is None:
            return None
        return fresh + (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)

    @property
    def total_tokens(self) -> int | None:
        prompt = self.prompt_tokens
        return None if prompt is None or self.output_tokens is None else prompt + self.output_tokens

    def costing(self, cost_usd: float | None) -> "Usage":
        return _usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens,
            cost_usd=cost_usd,
        )

    def __add__(self, other: "Usage") -> "Usage":
        return summed((self, other))


def summed(parts: Sequence[Usage]) -> Usage:
    """A sum with an unknown part is unknown."""
    if len(parts) == 1:
        return parts[0]
    columns = zip(_NAMES, zip(*map(_figures_of, map(vars, parts)), strict=True), strict=True)
    return Usage(**{name: sum(column) for name, column in columns if None not in column})


_NAMES = tuple(Usage.model_fields)
_figures_of, _usage = itemgetter(*_NAMES), unchecked(Usage)
UNKNOWN_USAGE = _usage()
