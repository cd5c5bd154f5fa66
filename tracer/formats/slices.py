"""Writing a long run in transactions too short to hold up a recorder, and on another core while it is being built."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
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
_WORTH_A_FORK = 0.25
"""In transactions."""
_PATIENCE = 5
"""Seconds that a writer waits for a lock. The importing process then waits as long as usual."""


def weight(steps: Sequence[Step]) -> float:
    """A transaction should hold about 1. Past that, the figure is only a lower bound."""
    return len(steps) / STEPS_AT_ONCE + sum([step.tokens for step in steps[:STEPS_AT_ONCE]]) / TOKENS_AT_ONCE


class OvertakenError(Exception):
    """Another program wrote or removed the run meanwhile."""


class _Mark(NamedTuple):
    steps: int
    messages: int
    step_count: int | None
    """What the database should say. It is above `steps` when a grown run's last turn is to be replaced."""


class Slices:
    """Each slice leaves a sound, shorter run, which a second import completes like any that has grown."""

    def __init__(self, run: Run, db: Path, start: int = 0, step_count: int | None = None) -> None:
        """The steps before `start` are stored already, in a run of `step_count` steps."""
        self.run, self._db = run, db
        self._stored = self._handed = _Mark(start, _messages_needed(run.steps[:start]), step_count)
        """How far the run is stored, and how far it will be once the writer is done."""
        self._writer: BaseProcess | None = None
        self._due_at = _FIRST_FORK
        self._packed: tuple[_Mark, list[Batch]] | None = None
        """The end of the run, from the mark on."""

    def is_due(self, fraction: float) -> bool:
        """Whether to `write_ahead`, now that this much of the run is built."""
        return self._due_at <= fraction < _LAST_FORK and not self._is_busy

    def write_ahead(self, fraction: float) -> None:
        """Have another process write what has been built so far. No connection may be open."""
        self._due_at = fraction + max(_LEAST_SLICE, min(_MOST_SLICE, (1 - fraction) / 2))
        self._hand_over(_Mark(len(self.run.steps), len(self.run.messages), len(self.run.steps)))

    def share_rest(self) -> None:
        """Pack the second half of what is left while another process writes the first. No connection may be open."""
        if self._packed is not None:
            return
        steps, middle = self.run.steps, self._handed
        stop = (middle.steps + len(steps)) // 2
        while stop < len(steps) and steps[stop].kind == "call":
            stop += 1
        if weight(first_half := steps[middle.steps : stop]) > _WORTH_A_FORK:
            middle = _Mark(stop, max(middle.messages, _messages_needed(first_half)), stop)
        self._packed = middle, (packed := list[Batch]())
        self._hand_over(middle)
        for batch in self._batches(middle, len(steps)):
            packed.append(batch)
            self._hand_over(middle)
        self.wait()

    def wait(self) -> bool:
        """For the other process. False if it failed: `write_rest` then does its work, and raises what it ran into."""
        if self._writer is not None:
            self._writer.join()
            if self._writer.exitcode:
                return False
            self._stored = self._handed
        return True

    def write_rest(self, store: Store, on_progress: Callable[[float], object]) -> None:
        """Raises `OvertakenError`, also after a writer that failed half-way."""
        self.wait()
        stop, packed = (len(self.run.steps), []) if self._packed is None else (self._packed[0].steps, self._packed[1])

        def to_the_end() -> Iterator[Batch]:
            progress = Progress(self._stored.steps, self._stored.messages)
            for batch in chain(self._batches(self._stored, stop), packed):
                yield batch
                progress.advance(batch)
            yield pack(self.run, None, since=progress)

        self._write(store, to_the_end(), on_progress)

    @property
    def _is_busy(self) -> bool:
        return self._writer is not None and self._writer.is_alive()

    def _hand_over(self, until: _Mark) -> None:
        """Unless the writer is still busy, or has failed."""

        def write_them() -> None:
            with contextlib.closing(Store(self._db, patience=_PATIENCE)) as store:
                self._write(store, self._batches(self._stored, until.steps), lambda fraction: None)

        if until != self._handed and not self._is_busy and self.wait():
            with contextlib.suppress(OSError):  # then `write_rest` does it
                self._writer, self._handed = forked(write_them), until

    def _write(self, store: Store, batches: Iterable[Batch], on_progress: Callable[[float], object]) -> None:
        expected = self._stored.step_count
        for batch in batches:
            with store.writing() as connection:
                if store.step_count(self.run.id) != expected:
                    raise OvertakenError
                write(connection, batch)
            expected = batch.header["step_count"]
            on_progress(batch.header["step_count"] / len(self.run.steps))

    def _batches(self, start: _Mark, stop: int) -> Iterator[Batch]:
        run, progress = self.run, Progress(start.steps, start.messages)
        chosen = run.steps[start.steps : stop]
        # What follows a call can fill it in.
        revised = {step.call_step for step in chosen if type(step) is Result and step.call_step is not None}
        taken = Counter(turn=run.turn_count, call=run.call_count) - _count(run.steps[start.steps :])
        for steps in _parts(chosen) if chosen else ():
            taken += _count(steps)
            until = progress.steps + len(steps), max(progress.messages, _messages_needed(steps))
            yield (batch := pack(_shortened(run, taken), None, since=progress, until=until, revised=revised))
            progress.advance(batch)
            revised = set()


def _parts(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Never cut between a turn and its calls."""
    first = tokens = 0
    for place, step in enumerate(steps):
        if (place - first) / STEPS_AT_ONCE + tokens / TOKENS_AT_ONCE >= 1 and step.kind != "call":
            yield steps[first:place]
            first, tokens = place, 0
        tokens += step.tokens
    yield steps[first:]


def _messages_needed(steps: Sequence[Step]) -> int:
    requests: list[Request] = [fields["request"] for fields in map(vars, steps) if "request" in fields]
    return max([place + 1 for each in requests for place in each.history if type(place) is int], default=0)


def _count(steps: Sequence[Step]) -> Counter[str]:
    return Counter([step.kind for step in steps if not step.context])


def _shortened(run: Run, taken: Counter[str]) -> Run:
    counts = {"turn_count": taken["turn"], "call_count": taken["call"], "usage": UNKNOWN_USAGE}
    return run.model_copy(update={**counts, "findings": [], "status": "incomplete"})
