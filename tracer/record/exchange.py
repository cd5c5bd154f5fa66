"""One HTTP request to a model and what came of it, as the proxy or an SDK client saw it."""

from dataclasses import dataclass, field
from typing import Any, Literal

Ending = Literal["complete", "hangup", "reset", "unreachable"]

LABEL_PREFIX = "x-tracer-"
RUN_HEADER = "x-tracer-run"
TAGS_HEADER = "x-tracer-tags"


@dataclass(slots=True)
class Exchange:
    """Raw and unmasked, so it lives only in memory. Header names are in lower case."""

    api: str
    """A key of `tracer.wire.APIS`."""
    url: str = field(repr=False)
    request_headers: dict[str, str] = field(repr=False)
    """With the `x-tracer-` labels, although those are not forwarded."""
    request_body: bytes = field(repr=False)
    started_at: float | None = None
    status: int | None = None
    response_headers: dict[str, str] = field(default_factory=dict, repr=False)
    chunks: list[bytes] = field(default_factory=list, repr=False)
    """The response body, still in its content encoding."""
    first_byte_ms: float | None = None
    duration_ms: float | None = None
    ending: Ending = "complete"
    error: str = field(default="", repr=False)
    """What broke, for an ending other than `complete`."""
    implied: dict[str, Any] = field(default_factory=dict)
    """Parameters that count even if the body lacks them: a cloud's client moves the model into the URL."""

    @property
    def size(self) -> int:
        return len(self.request_body) + sum(map(len, self.chunks))


def parse_tags(text: str) -> dict[str, str]:
    """`key=value,…`"""
    pairs = (pair.partition("=") for pair in text.split(","))
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip()}
