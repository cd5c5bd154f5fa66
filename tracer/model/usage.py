"""Token counts and cost. `None` means that the source did not say."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from tracer.model.plain import unchecked

_TOO_MANY = 2**62
Count = Annotated[int, Field(ge=0, lt=_TOO_MANY)]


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
        if self.input_tokens is None:
            return None
        return self.input_tokens + (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)

    @property
    def total_tokens(self) -> int | None:
        prompt = self.prompt_tokens
        return None if prompt is None or self.output_tokens is None else prompt + self.output_tokens

    def costing(self, cost_usd: float | None) -> "Usage":
        costed = _usage(**vars(self))
        vars(costed)["cost_usd"] = cost_usd
        return costed

    def __add__(self, other: "Usage") -> "Usage":
        """A sum with an unknown part is unknown."""
        if self is UNKNOWN_USAGE or other is UNKNOWN_USAGE:
            return UNKNOWN_USAGE
        theirs, sums = vars(other), {}
        for name, mine in vars(self).items():
            if mine is not None and theirs[name] is not None:
                sums[name] = mine + theirs[name]
        return _usage(**sums) if max(sums.values(), default=0) < _TOO_MANY else Usage(**sums)


_usage = unchecked(Usage)
UNKNOWN_USAGE = _usage()
