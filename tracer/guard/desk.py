"""Where a proxy's held calls wait for the operator. It listens on a loopback port of its own."""

import asyncio
import contextlib
import hmac
import json
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from pathlib import Path

from tracer.errors import TracerError
from tracer.guard.operator import TOKEN_HEADER, Reply, cards_folder
from tracer.guard.pending import Action, Pending
from tracer.model import Decision
from tracer.proxy.http import Request, Sink, refuse, respond
from tracer.proxy.server import Server

Weigh = Callable[[Reply], Decision]
"""What the operator's reply comes to. It raises `TracerError` to turn the reply down and keep the call held."""

_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"


@dataclass
class _Held:
    pending: Pending
    weigh: Weigh
    answer: Future[tuple[Action, Decision]] = field(default_factory=Future)


class Desk:
    def __init__(self, seconds: float, show: Callable[[str], object]) -> None:
        """`show` writes where only the operator can read."""
        self.seconds, self._show = seconds, show
        self.secret = "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(4))
        self._token = secrets.token_hex(16)
        self._held: dict[str, _Held] = {}

    @contextlib.contextmanager
    def serving(self, database: Path) -> Iterator[None]:
        with Server(self._handle) as server:
            card = cards_folder(database) / str(server.port)
            try:
                card.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                card.touch(mode=0o600)
                card.write_text(self._token)
            except OSError as error:
                raise TracerError(f"Cannot write {card}, by which an operator finds this proxy: {error}") from error
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    card.unlink()
                    card.parent.rmdir()

    async def wait(self, pending: Pending, weigh: Weigh) -> tuple[Action, Decision]:
        """Raises `TimeoutError` if no answer comes in time."""
        pending.expires_at = time.time() + self.seconds
        held = self._held[pending.id] = _Held(pending, weigh)
        self._show(
            f"tracer: {pending.describe()}\n  From another terminal: `tracer`, or `tracer approve {pending.id}`."
        )
        try:
            return await asyncio.wait_for(asyncio.wrap_future(held.answer), self.seconds)
        finally:
            del self._held[pending.id]

    async def _handle(self, request: Request, sink: Sink) -> None:
        if not hmac.compare_digest(request.fields.get(TOKEN_HEADER, "").encode(), self._token.encode()):
            return refuse(sink, 403, "permission_error", "Use `tracer pending`.")
        if request.method == "GET":
            body = json.dumps([held.pending.model_dump() for held in list(self._held.values())])
            return respond(sink, 200, body.encode(), {"content-type": "application/json"})
        try:
            reply = Reply.model_validate(json.loads(request.body))
            held = self._held[reply.id]
            if not hmac.compare_digest(reply.signature.encode(), reply.signed_with(self.secret, held.pending).encode()):
                return refuse(sink, 401, "authentication_error", "That is not the secret that this proxy showed.")
            held.answer.set_result((reply.action, held.weigh(reply)))
        except (KeyError, InvalidStateError):
            return refuse(sink, 404, "not_found_error", "That call is no longer held.")
        except (TracerError, ValueError, RecursionError) as error:
            return refuse(sink, 400, "invalid_request_error", str(error))
        return respond(sink, 200, b"{}", {"content-type": "application/json"})
