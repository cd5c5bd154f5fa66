"""Which upstream a request goes to. Each provider has its own mount, so a key can reach only its own vendor."""

import logging
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from tracer.errors import TracerError
from tracer.proxy.access import is_loopback
from tracer.proxy.http import Request, Sink, UpstreamError, refuse
from tracer.proxy.upstream import Upstream

log = logging.getLogger("tracer")


@dataclass(frozen=True)
class Mount:
    path: str
    variable: str
    option: str
    default: str


ANTHROPIC = Mount("", "ANTHROPIC_BASE_URL", "--upstream", "https://api.anthropic.com")
OPENAI = Mount("/openai", "OPENAI_BASE_URL", "--openai-upstream", "https://api.openai.com/v1")
_ON_OPENAI = re.compile(rf"{OPENAI.path}(?:[/?]|$)")


@dataclass
class Mounts:
    """A handler that forwards."""

    upstreams: dict[Mount, Upstream]
    unusable: dict[Mount, str] = field(default_factory=dict)
    """Why a mount has no upstream."""
    defaulted: list[Mount] = field(default_factory=list)
    forwarded: int = 0
    _told: set[str] = field(default_factory=set)

    @classmethod
    def choose(cls, upstream: str | None = None, openai_upstream: str | None = None) -> "Mounts":
        """A bad option is an error. A bad variable only closes its mount, which the agent may never use."""
        mounts = cls({})
        for mount, given in ((ANTHROPIC, upstream), (OPENAI, openai_upstream)):
            url = given or os.environ.get(mount.variable)
            if not url:
                mounts.defaulted.append(mount)
            try:
                mounts.upstreams[mount] = Upstream(url or mount.default, mount.option if given else mount.variable)
            except TracerError as error:
                if given:
                    raise
                mounts.unusable[mount] = str(error)
        return mounts

    def left_alone(self) -> dict[str, str]:
        """The variables that a program had better keep, and why: we would send its requests to the wrong place."""
        reasons = dict(self.unusable)
        for mount in self.defaulted:
            # Such settings yield to the variable once we set it, and another vendor's key would go to the default.
            older = mount.variable.replace("BASE_URL", "API_BASE")
            where = older if os.environ.get(older) else ".env" if _in_dotenv(mount.variable, older) else None
            if where is not None:
                reasons[mount] = f"{where} names a base URL of its own. Pass that as {mount.option}."
        return {mount.variable: reason for mount, reason in reasons.items()}

    def refuse_loop(self, host: str, port: int) -> None:
        for mount, upstream in self.upstreams.items():
            address = upstream.address
            if address.port == port and (address.host == host or (is_loopback(address.host) and is_loopback(host))):
                raise TracerError(
                    f"The upstream {address} is this very proxy. Unset {mount.variable} here, or pass {mount.option}."
                )

    async def __call__(self, request: Request, sink: Sink) -> None:
        mount = OPENAI if _ON_OPENAI.match(request.target) else ANTHROPIC
        if (upstream := self.upstreams.get(mount)) is None:
            return refuse(sink, 502, "api_error", self.unusable.get(mount, f"pass {mount.option} to use this mount"))
        if mount is OPENAI:
            target = request.target.removeprefix(mount.path)
            # People end an OpenAI base URL with /v1 out of habit.
            doubled = upstream.address.path.endswith("/v1") and target.startswith("/v1/")
            request = replace(request, target=target.removeprefix("/v1") if doubled else target)
        self.forwarded += 1
        try:
            return await upstream.send(request, sink)
        except UpstreamError as error:
            # The client sees only a broken connection, as it would without us; the cause is ours to tell.
            if str(error) not in self._told:
                self._told.add(str(error))
                log.warning("tracer: %s", error)
            raise

    def close(self) -> None:
        for upstream in self.upstreams.values():
            upstream.close()


def _in_dotenv(*names: str) -> bool:
    path = Path(".env")
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    setting = rf"^\s*(?:export +)?(?:{'|'.join(names)}) *= *['\"]?[^\s'\"#]"
    return re.search(setting, path.read_text("utf-8-sig", "replace"), re.MULTILINE) is not None


def client_environment(url: str) -> dict[str, str]:
    """The variables that point a program at the proxy."""
    return {
        **{mount.variable: url + mount.path for mount in (ANTHROPIC, OPENAI)},
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # Claude Code then says what each request is for
    }
