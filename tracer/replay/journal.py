"""The run that a test's agent makes. It is only built when the test asks for it."""

import os
import threading
from collections.abc import Callable

from msgspec.structs import replace

from tracer.model import Decision, Run
from tracer.record.exchange import Exchange
from tracer.record.reading import Asked
from tracer.record.tracker import Labels, Tracker
from tracer.replay.answers import Served
from tracer.replay.growth import GrowthReader
from tracer.rules import Settings

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY")


class Journal:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.lock = threading.RLock()
        self.reader = GrowthReader()
        # The recorder masked the key that it saw in use, and a replay's client carries a dummy.
        self.reader.masker.learn_request("", {name: os.environ[name] for name in _KEYS if name in os.environ})
        self.decisions: list[Decision] = []
        self._events: list[Callable[[Tracker], object]] = []
        self._built: tuple[int, list[Run]] = 0, []

    def take(self, exchange: Exchange) -> None:
        with self.lock:
            self.add(self.reader.request(exchange), exchange)

    def add(self, read: Asked | None, exchange: Exchange, served: Served | None = None) -> None:
        """`read` is the request, if it has been read. `served` is a replayed answer, for an exchange without one."""
        if read is not None:
            exchange.request_body = b""  # each one repeats the history, whose messages `read` shares

        def take(tracker: Tracker) -> None:
            asked = read or tracker.reader.request(exchange)
            if served is not None:
                _fill_in(exchange, served)
            outcome = tracker.reader.outcome(exchange)
            if served is not None and served.usage is not None:
                outcome.reply = replace(outcome.reply, usage=served.usage, bills=[], context_tokens=None)
            live, evidence = tracker.open(asked, exchange)
            tracker.close(live, asked, exchange, outcome, evidence)

        self._events.append(take)

    def decide(self, decision: Decision) -> None:
        kept = decision.model_copy()
        self.decisions.append(kept)
        self._events.append(lambda tracker: tracker.decide(kept))

    def runs(self) -> list[Run]:
        with self.lock:
            if self._built[0] != len(self._events):
                tracker, events = Tracker(self.labels, Settings.find()), list(self._events)
                tracker.reader.masker = self.reader.masker
                for event in events:
                    event(tracker)
                self._built = len(events), tracker.finish_all()
            return self._built[1]


def _fill_in(exchange: Exchange, served: Served) -> None:
    if served.response is None:
        exchange.ending, exchange.error = "unreachable", "the connection failed"
        return
    exchange.status, exchange.response_headers = served.response.status, served.headers
    exchange.chunks, exchange.ending = [served.response.body], "reset" if served.broken else "complete"
