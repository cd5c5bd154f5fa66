"""Which upstream a request goes to. Each provider has its own mount, so a key can reach only its own vendor."""

import logging
import os
from dataclasses import dataclass

from tracer.errors import TracerError
from tracer.proxy.access import is_loopback
from tracer.proxy.http import Request, Sink, UpstreamError
from tracer.proxy.upstream import Upstream

log = logging.getLogger("tracer")


@dataclass
class Mounts:
    """A handler that forwards."""

    anthropic: Upstream

    def __post_init__(self) -> None:
        self._told: set[str] = set()

    @classmethod
    def choose(cls, upstream: str | None = None) -> "Mounts":
        return cls(Upstream(upstream or os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"))

    def refuse_loop(self, port: int) -> None:
        if self.anthropic.port == port and is_loopback(self.anthropic.host):
            raise TracerError(
                f"The upstream {self.anthropic} is this very proxy. Unset ANTHROPIC_BASE_URL here, or pass --upstream."
            )

    async def __call__(self, request: Request, sink: Sink) -> None:
        try:
            await self.anthropic.send(request, sink)
        except UpstreamError as error:
            # The client sees only a broken connection, as it would without us; the cause is ours to tell.
            if str(error) not in self._told:
                self._told.add(str(error))
                log.warning("tracer: %s", error)
            raise

    def close(self) -> None:
        self.anthropic.close()


def client_environment(url: str) -> dict[str, str]:
    """The variables that point a program at the proxy."""
    return {"ANTHROPIC_BASE_URL": url}
