"""Writing a long run in transactions too short to hold up a recorder, and on another core while it is being built."""

import contextlib
import math
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise, starmap
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tracer.model import UNKNOWN_USAGE, Result, Run, Step
from tracer.parallel import forked, shared_numbers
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
_FRONT, _BACK = 0, 1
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


def _marks(steps: Sequence[Step], start: _Mark, stop: int, most_weight: float) -> Iterator[_Mark]:
    """Both ends too. None lies between a turn and its calls."""
    yield start
    _, messages, turns, calls = start
    room = most_weight
    for fields in map(vars, steps[start.steps : stop]):
        if (kind := fields["kind"]) == "call":
            calls += not fields["context"]
        else:
            if room <= 0:
                yield _Mark(fields["index"], messages, turns, calls)
                room = most_weight
            if "request" in fields:
                turns += kind == "turn" and not fields["context"]
                for place in fields["request"].history:
                    if type(place) is int and place >= messages:
                        messages = place + 1
        room -= 1 / STEPS_AT_ONCE + fields["tokens"] / TOKENS_AT_ONCE
    if start.steps < stop:
        yield _Mark(stop, messages, turns, calls)


class _Slice(NamedTuple):
    start: _Mark
    stop: _Mark
    batch: Batch


class Slices:
    """Each slice leaves a sound, shorter run, which a second import completes like any that has grown."""

    def __init__(self, run: Run, db: Path, start: int = 0, step_count: int | None = None) -> None:
        """The steps before `start` are stored already, in a run of `step_count` steps."""
        self.run, self._db = run, db
        self._start, self._step_count = start, step_count
        """The count is above `start` when a grown run's last turn is to be replaced."""
        *_, self._stored = _marks(run.steps, _Mark(), start, math.inf)
        self._written = shared_numbers(*self._stored)
        """A writer's own `_stored`, to be read once it has ended."""
        self._packed = shared_numbers(start, sys.maxsize)
        """The step that the writer has packed up to, and the one that this process has packed back to."""
        self._writer: BaseProcess | None = None
        self._due_at = _FIRST_FORK
        self._end: deque[_Slice] = deque()
        """The run's last steps, packed already."""

    def is_due(self, fraction: float) -> bool:
        """Whether to `write_ahead`, now that this much of the run is built."""
        return self._due_at <= fraction < _LAST_FORK and not self._is_busy

    def write_ahead(self, fraction: float) -> None:
        """Have another process write what has been built so far. No connection may be open."""
        self._due_at = fraction + max(_LEAST_SLICE, min(_MOST_SLICE, (1 - fraction) / 2))
        self._fork_writer()

    def share_rest(self) -> None:
        """Pack a whole run from its end, until that meets the process that writes on. No connection may be open."""
        marks = list(_marks(self.run.steps, self._stored, len(self.run.steps), _SHARED_SLICE))
        while len(marks) > 1 and marks[-2].steps >= self._packed[_FRONT]:
            stop = marks.pop()
            self._packed[_BACK] = marks[-1].steps
            if self._packed[_FRONT] < self._packed[_BACK] and not self._is_busy:
                self._fork_writer()
            self._end.appendleft(self._pack(marks[-1], stop))
        self.wait()

    def wait(self) -> bool:
        """For the writer, and go on from where it got to. False if it failed: `write_rest` then does the rest."""
        if self._writer is None:
            return True
        self._writer.join()
        self._stored = max(self._stored, _Mark(*self._written))
        return not self._writer.exitcode

    def write_rest(self, store: Store, on_progress: Callable[[float], object]) -> None:
        """Raises `OvertakenError`."""
        self.wait()
        # Both processes may have gone for the same slice at once.
        end = [each for each in self._end if each.start.steps >= self._stored.steps]
        marks = _marks(self.run.steps, self._stored, end[0].start.steps if end else len(self.run.steps), 1)
        for each in chain(starmap(self._pack, pairwise(marks)), end):
            self._write(store, each.batch)
            self._stored = each.stop
            on_progress(each.stop.steps / len(self.run.steps))
        self._write(store, pack(self.run, None, since=Progress(self._stored.steps, self._stored.messages)))

    @property
    def _is_busy(self) -> bool:
        return self._writer is not None and self._writer.is_alive()

    def _fork_writer(self) -> None:
        if self.wait():
            with contextlib.suppress(OSError):  # then `write_rest` does it
                self._writer = forked(self._write_on)

    def _write_on(self) -> None:
        with contextlib.closing(Store(self._db, patience=_PATIENCE)) as store:
            while (start := self._stored).steps < (limit := min(len(self.run.steps), self._packed[_BACK])):
                _, stop = islice(_marks(self.run.steps, start, limit, 1), 2)
                self._packed[_FRONT] = stop.steps
                self._write(store, self._pack(start, stop).batch)
                self._stored, self._written[:] = stop, array("q", stop)

    def _write(self, store: Store, batch: Batch) -> None:
        expected = self._step_count if self._stored.steps == self._start else self._stored.steps
        with store.writing() as connection:
            if store.step_count(self.run.id) != expected:
                raise OvertakenError
            write(connection, batch)

    def _pack(self, start: _Mark, stop: _Mark) -> _Slice:
        counts = {"turn_count": stop.turns, "call_count": stop.calls, "usage": UNKNOWN_USAGE}
        shortened = self.run.model_copy(update={**counts, "findings": [], "status": "incomplete"})
        # What follows a call can fill it in.
        steps = self.run.steps[start.steps : stop.steps]
        revised = {step.call_step for step in steps if type(step) is Result and step.call_step is not None}
        since, until = Progress(start.steps, start.messages), (stop.steps, stop.messages)
        return _Slice(start, stop, pack(shortened, None, since=since, until=until, revised=revised))
