"""Picking a saved run up at its last answer."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tracer.errors import TracerError
from tracer.guard.verdicts import MASK
from tracer.guard.watch import Guard, Opened
from tracer.model import Json, Run
from tracer.record.exchange import Exchange
from tracer.wire import APIS, Api, answer_of, request_body

RESUMES_TAG = "resumes"


@dataclass(frozen=True)
class Saved:
    chain: list[Run]
    """The run that was named, then the one that it resumed, and so on."""
    run: Run
    """The latest of them that has a turn."""
    api: Api
    request: Json

    @classmethod
    def load(cls, reference: str, load: Callable[[str], Run]) -> Self:
        chain = [load(reference)]
        while (earlier := chain[-1].tags.get(RESUMES_TAG)) and earlier not in [each.id for each in chain]:
            chain.append(load(earlier))
        run = next((each for each in chain if each.turn_count), None)
        if run is None:
            raise TracerError(f"The run {chain[0].id} has no turn to resume from. Start it again.")
        turn = run.turns[-1]
        if turn.request.sent is not None:
            raise TracerError(f"The run {run.id} was not made by loop(): the server held its history.")
        return cls(chain, run, APIS[turn.request.api], request_body(run, turn))

    @property
    def params(self) -> Json:
        """The last request's, to send again. A masked secret is of no use outside the conversation's own words."""
        words = (self.api.history_field, "system", "instructions")
        return {k: v for k, v in self.request.items() if k != "tools" and (k in words or MASK not in repr(v))}

    def reopen(self, guard: Guard) -> Opened:
        """Show the guard the last request and its answer, and all that the runs have used."""
        turn = self.run.turns[-1]
        response = self.run.responses.get(turn.index) or self.api.write_response(answer_of(turn), stream=False)
        exchange = Exchange(self.api.name, "", {}, json.dumps(self.request).encode(), time.time(), response.status)
        exchange.response_headers, exchange.chunks = response.headers, [response.body]
        opened = guard.open(exchange)
        guard.close(opened, recorded=False)
        watched, used = opened.watched, [each.usage for each in self.chain if each.turn_count]
        watched.judge.meter.turns = sum(each.turn_count for each in self.chain)
        watched.judge.meter.usage = sum(used[1:], used[0])
        watched.tags[RESUMES_TAG], watched.resumes = self.chain[0].id, self.chain[-1].id
        return opened
