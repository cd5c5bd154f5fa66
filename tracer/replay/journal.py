"""The run that a test's agent makes. It is only built when the test asks for it."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace

from tracer.model import Decision, Run, Usage
from tracer.record.exchange import Exchange
from tracer.record.reading import Asked, Reader
from tracer.record.tracker import Labels, Tracker
from tracer.rules import Settings

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY")


class Journal:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.lock = threading.RLock()
        self.reader = Reader()
        # The recorder masked the key that it saw in use, and a replay's client carries a dummy.
        self.reader.masker.learn_request("", {name: os.environ[name] for name in _KEYS if name in os.environ})
        self.decisions: list[Decision] = []
        self._events: list[Callable[[Tracker], object]] = []
        self._built: tuple[int, list[Run]] = 0, []

    def take(self, exchange: Exchange) -> None:
        with self.lock:
            self.add(self.reader.request(exchange), exchange)

    def add(self, asked: Asked, exchange: Exchange, usage: Usage | None = None) -> None:
        """`usage` replaces what the response says."""
        exchange.request_body = b""  # each one repeats the history, whose messages `asked` shares

        def take(tracker: Tracker) -> None:
            outcome = tracker.reader.outcome(exchange)
            if usage is not None:
                outcome.reply = replace(outcome.reply, usage=usage, bills=[], context_tokens=None)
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
