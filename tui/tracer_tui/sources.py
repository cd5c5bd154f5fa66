"""Keeping a run's provenance index just ahead of the cursor, without holding up a key."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from tracer.errors import TracerError
from tracer.model import Call, Row, Step, Turn
from tracer_tui.widgets.timeline import Timeline

if TYPE_CHECKING:
    from tracer.analysis.provenance import Origin, Provenance
    from tracer_tui.app import TracerApp

# How much may be indexed between a key and its frame.
_STEPS_AT_ONCE = 150
_TOKENS_AT_ONCE = 40_000
_STEPS_IN_A_SLICE = 25
_HUGE_TOKENS = 200_000
"""One step cannot be indexed in slices, so from one this large on, nothing is until the user asks for a source."""


class Sources:
    def __init__(self, timeline: Timeline, caught_up: Callable[[], object]) -> None:
        self._timeline, self._caught_up = timeline, caught_up
        self._index: Provenance | None = None
        self._fed = 0
        self._last: tuple[int, list[Origin]] = (-1, [])
        self._working = False
        self._asked: tuple[int, Callable[[], object]] | None = None

    def origins(self, step: Step) -> "list[Origin] | None":
        """`None` until the run has been read that far."""
        if not (isinstance(step, Call) or (isinstance(step, Turn) and step.text)):
            return []
        if self._last[0] != step.index:
            stop = step.index + 1
            if stop - self._fed > _STEPS_AT_ONCE or sum(row.tokens for row in self._unread(stop)) > _TOKENS_AT_ONCE:
                self._start()
                return None
            self._last = step.index, self._feed(stop).origins(step)
        return self._last[1]

    def insist(self, then: Callable[[], object]) -> None:
        """Read up to the current step whatever lies between, and call `then` if the cursor is still there."""
        self._asked = self._timeline.step, then
        self._start()

    def _unread(self, stop: int) -> list[Row]:
        return self._timeline.run.steps.rows(self._fed, stop) if stop > self._fed else []

    def _next_slice(self) -> int:
        """Where it ends."""
        stop, tokens = self._fed, 0
        for row in self._unread(min(self._fed + _STEPS_IN_A_SLICE, self._timeline.step + 1)):
            if tokens > _TOKENS_AT_ONCE or (row.tokens > _HUGE_TOKENS and self._asked is None):
                break
            stop, tokens = stop + 1, tokens + row.tokens
        return stop

    def _feed(self, stop: int) -> "Provenance":
        from tracer.analysis.provenance import Provenance

        self._index = self._index or Provenance()
        for step in self._timeline.run.steps[self._fed : stop]:
            self._index.feed(step)
        self._index.catch_up()
        self._fed = max(self._fed, stop)
        return self._index

    def _start(self) -> None:
        if not self._working and self._next_slice() > self._fed:
            self._working = True
            self._timeline.run_worker(self._catch_up)  # type: ignore[arg-type]

    async def _catch_up(self) -> None:
        app = cast("TracerApp", self._timeline.app)
        with contextlib.suppress(TracerError):  # the run was deleted, which the next poll reports
            while (stop := self._next_slice()) > self._fed:
                if not app.busy:
                    self._feed(stop)
                await asyncio.sleep(0.05 if app.busy else 0)
            asked, self._asked, self._working = self._asked, None, False
            self._caught_up()
            if asked and asked[0] == self._timeline.step:
                asked[1]()
