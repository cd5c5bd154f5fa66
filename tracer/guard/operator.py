"""The operator's side: finding the calls that proxies hold, and answering them.

A proxy leaves a card beside its database, with its port and a token for reading. Answering takes the secret, which
is never sent: it signs the answer together with the call as it was shown. So a planted card gains nothing.
"""

import hmac
import json
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from tracer.errors import TracerError
from tracer.guard.pending import Action, Pending
from tracer.model import Json

TOKEN_HEADER = "x-tracer-reader"
_PATIENCE = 10


class WrongSecret(TracerError):
    pass


class Reply(BaseModel):
    id: str
    action: Action
    arguments: Json | None = None
    reason: str = ""
    signature: str = ""

    def signed_with(self, secret: str, pending: Pending) -> str:
        key = "".join(filter(str.isalnum, secret)).lower()
        facts = [pending.id, pending.tool, pending.arguments, self.action, self.arguments, self.reason]
        return hmac.digest(key.encode(), json.dumps(facts, sort_keys=True).encode(), "sha256").hex()


def cards_folder(database: Path) -> Path:
    database = database.resolve()
    return database.with_name(f"{database.name}-proxies")


class Operator:
    def __init__(self, database: Path) -> None:
        self._folder = cards_folder(database)

    def pending(self) -> list[Pending]:
        """What every proxy that records to this database is holding, oldest first."""
        found: list[Pending] = []
        for card in self._folder.glob("[0-9]*"):
            try:
                held = TypeAdapter(list[Pending]).validate_python(self._send(card.name, "GET", None)[1])
            except (TracerError, ValueError):  # a card that a killed proxy left behind
                continue
            found += [each.model_copy(update={"proxy": card.name}) for each in held]
        return sorted(found, key=lambda each: each.expires_at or 0)

    def answer(
        self, pending: Pending, action: Action, secret: str, arguments: Json | None = None, reason: str = ""
    ) -> None:
        """If this raises, the call is not released."""
        if not isinstance(arguments, dict | None):
            raise TracerError("The arguments must be a JSON object.")
        reply = Reply(id=pending.id, action=action, arguments=arguments, reason=reason)
        reply.signature = reply.signed_with(secret, pending)
        status, body = self._send(pending.proxy, "POST", json.dumps(reply.model_dump()))
        if status != 200:
            raise (WrongSecret if status == 401 else TracerError)(body["error"]["message"].removeprefix("tracer: "))

    def _send(self, proxy: str, method: str, body: str | None) -> tuple[int, Any]:
        try:
            connection = HTTPConnection("127.0.0.1", int(proxy), timeout=_PATIENCE)
            try:
                connection.request(method, "/", body, {TOKEN_HEADER: (self._folder / proxy).read_text()})
                response = connection.getresponse()
                return response.status, json.loads(response.read())
            finally:
                connection.close()
        except (OSError, HTTPException, ValueError, OverflowError) as error:
            raise TracerError("The proxy that held this call has stopped.") from error
