"""Writing a long run in transactions too short to hold up a recorder, and on another core while it is being built."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise, starmap
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tracer.model import UNKNOWN_USAGE, Request, Result, Run, Step
from tracer.parallel import forked
from tracer.store import Store
from tracer.store.writer import Batch, Progress, pack, write

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

STEPS_AT_ONCE = 4000
TOKENS_AT_ONCE = 2_000_000
_FIRST_FORK, _LAST_FORK = 0.03, 0.97
_LEAST_SLICE, _MOST_SLICE = 0.03, 0.15
"""Of the run. Each fork costs time, and every page that either side touches after it is in memory twice."""
_SHARED_SLICE = 0.25
"""Of a transaction."""
_PATIENCE = 5
"""Seconds that a writer waits for a lock. The importing process then waits as long as usual."""


def weight(steps: Sequence[Step]) -> float:
    """A transaction should hold about 1. Past that, the figure is only a lower bound."""
    return len(steps) / STEPS_AT_ONCE + sum([step.tokens for step in steps[:STEPS_AT_ONCE]]) / TOKENS_AT_ONCE


class OvertakenError(Exception):
    """Another program wrote or removed the run meanwhile."""


class _Mark(NamedTuple):
    """How much of a run there is up to a point."""

    steps: int = 0
    messages: int = 0
    turns: int = 0
    calls: int = 0

    def after(self, more: Sequence[Step]) -> "_Mark":
        kinds = Counter([step.kind for step in more if not step.context])
        requests: list[Request] = [fields["request"] for fields in map(vars, more) if "request" in fields]
        needed = max([place + 1 for each in requests for place in each.history if type(place) is int], default=0)
        return _Mark(
            self.steps + len(more), max(self.messages, needed), self.turns + kinds["turn"], self.calls + kinds["call"]
        )


class Slices:
    """Each slice leaves a sound, shorter run, which a second import completes like any that has grown."""

    def __init__(self, run: Run, db: Path, start: int = 0, step_count: int | None = None) -> None:
        """The steps before `start` are stored already, in a run of `step_count` steps."""
        self.run, self._db = run, db
        self._stored = self._handed = _Mark().after(run.steps[:start])
        """How far the run is stored, and how far it will be once the writer is done."""
        self._step_count = step_count
        """What the database should say. It is above `_stored` when a grown run's last turn is to be replaced."""
        self._writer: BaseProcess | None = None
        self._due_at = _FIRST_FORK
        self._end: deque[Batch] = deque()
        """Packed already: all that follows `_handed`."""

    def is_due(self, fraction: float) -> bool:
        """Whether to `write_ahead`, now that this much of the run is built."""
        return self._due_at <= fraction < _LAST_FORK and not self._is_busy

    def write_ahead(self, fraction: float) -> None:
        """Have another process write what has been built so far. No connection may be open."""
        run = self.run
        self._due_at = fraction + max(_LEAST_SLICE, min(_MOST_SLICE, (1 - fraction) / 2))
        self._hand_over(_Mark(len(run.steps), len(run.messages), run.turn_count, run.call_count))

    def share_rest(self) -> None:
        """Pack a whole run from its end while another process writes on toward it. No connection may be open."""
        marks = deque(self._marks_between(self._handed, len(self.run.steps), _SHARED_SLICE))
        while len(marks) > 1:
            if len(marks) > 2 and not self._is_busy and self._hand_over(marks[len(marks) // 2]):
                while marks[0] != self._handed:
                    marks.popleft()
            stop = marks.pop()
            self._end.appendleft(self._pack(marks[-1], stop))
        self.wait()

    def wait(self) -> bool:
        """For the other process. False if it failed: `write_rest` then does its work, and raises what it ran into."""
        if self._writer is not None:
            self._writer.join()
            if self._writer.exitcode:
                return False
            self._stored, self._step_count = self._handed, self._handed.steps
        return True

    def write_rest(self, store: Store, on_progress: Callable[[float], object]) -> None:
        """Raises `OvertakenError`, also after a writer that failed half-way."""
        self.wait()
        stop = self._handed.steps if self._end else len(self.run.steps)
        for batch in chain(self._batches(stop), self._end):
            self._write(store, batch)
            on_progress(batch.header["step_count"] / len(self.run.steps))
        self._write(store, pack(self.run, None, since=Progress(self._stored.steps, self._stored.messages)))

    @property
    def _is_busy(self) -> bool:
        return self._writer is not None and self._writer.is_alive()

    def _hand_over(self, until: _Mark) -> bool:
        def write_them() -> None:
            with contextlib.closing(Store(self._db, patience=_PATIENCE)) as store:
                for batch in self._batches(until.steps):
                    self._write(store, batch)

        if self.wait():
            with contextlib.suppress(OSError):  # then `write_rest` does it
                self._writer, self._handed = forked(write_them), until
        return self._handed == until

    def _write(self, store: Store, batch: Batch) -> None:
        with store.writing() as connection:
            if store.step_count(self.run.id) != self._step_count:
                raise OvertakenError
            write(connection, batch)
        self._step_count = batch.header["step_count"]
        self._stored = self._stored._replace(steps=batch.header["step_count"], messages=batch.header["message_count"])

    def _batches(self, stop: int) -> Iterator[Batch]:
        return starmap(self._pack, pairwise(self._marks_between(self._stored, stop, 1)))

    def _marks_between(self, mark: _Mark, stop: int, most_weight: float) -> Iterator[_Mark]:
        """Both ends too. None lies between a turn and its calls."""
        yield mark
        steps, tokens = self.run.steps, 0
        for place, step in enumerate(steps[mark.steps : stop], mark.steps):
            if (place - mark.steps) / STEPS_AT_ONCE + tokens / TOKENS_AT_ONCE >= most_weight and step.kind != "call":
                yield (mark := mark.after(steps[mark.steps : place]))
                tokens = 0
            tokens += step.tokens
        if mark.steps < stop:
            yield mark.after(steps[mark.steps : stop])

    def _pack(self, start: _Mark, stop: _Mark) -> Batch:
        counts = {"turn_count": stop.turns, "call_count": stop.calls, "usage": UNKNOWN_USAGE}
        shortened = self.run.model_copy(update={**counts, "findings": [], "status": "incomplete"})
        # What follows a call can fill it in.
        steps = self.run.steps[start.steps : stop.steps]
        revised = {step.call_step for step in steps if type(step) is Result and step.call_step is not None}
        since, until = Progress(start.steps, start.messages), (stop.steps, stop.messages)
        return pack(shortened, None, since=since, until=until, revised=revised)
