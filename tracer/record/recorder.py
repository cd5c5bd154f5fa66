"""The recorder as the agent sees it: a bounded queue that never blocks, and never raises because recording failed."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from tracer.model import Decision
from tracer.record.exchange import Exchange
from tracer.record.tracker import Labels, Tracker
from tracer.record.worker import Worker
from tracer.rules import Settings

QUEUE_BYTES = 256 * 2**20
"""What may wait in memory, unread or unwritten. Beyond it, exchanges are dropped and the gap is marked."""
CLOSE_SECONDS = 60
"""How long an exit waits for a locked database."""
_PATIENCE_SECONDS = 2


class Recorder:
    """Any thread may call it, and so may a forked child, which then records runs of its own."""

    def __init__(self, path: Path, labels: Labels, settings: Settings | None = None) -> None:
        self._dropping: bool
        self._labels, self._settings = labels, settings or Settings.find()
        _ = self._settings.rules  # a mistake in the settings should be an error here, and not on the thread
        self._start(path.absolute(), is_child=False)
        atexit.register(self.close)
        _open.add(self)

    @property
    def path(self) -> Path:
        """Where the runs are: after `close`, that can be a database that they were rescued to."""
        return self._worker.path

    @property
    def run_ids(self) -> dict[str, None]:
        """Every run recorded so far, in order."""
        return self._worker.run_ids

    @property
    def problems(self) -> dict[str, str]:
        """What went wrong, by kind. Each is logged once."""
        return self._worker.problems

    def submit(self, exchange: Exchange) -> None:
        size, worker = exchange.size, self._worker
        with self._lock:
            fits = self._bytes_in - worker.bytes_read + worker.bytes_unsaved + size <= QUEUE_BYTES
            first_drop, self._dropping = not (fits or self._dropping), not fits
            self._bytes_in += size * fits
        if fits:
            self.later(lambda _: worker.take(exchange, size))
        elif first_drop:
            self.later(lambda _: worker.lost("queue", "the recorder's queue was full"))

    def decide(self, decision: Decision) -> None:
        decision.at = decision.at or time.time()
        self.later(lambda tracker: tracker.decide(decision))

    def time_call(self, call_id: str, duration_ms: float, traceback: str | None = None) -> None:
        self.later(lambda tracker: tracker.time_call(call_id, duration_ms, traceback))

    def later(self, job: Callable[[Tracker], object]) -> None:
        """Run `job` on the recorder's thread, after all that was handed in before it."""
        self._worker.put(job)
        # A pool's worker ends without running exit handlers, so there nothing can be left for later.
        if self._is_child and not self._worker.problems and not self._worker.locked:
            self._worker.flush(_PATIENCE_SECONDS)

    def flush(self, timeout: float = 10) -> bool:
        """Wait until all that was handed in is in the database. Returns whether it is."""
        return self._worker.flush(timeout)

    def close(self, *, wait_for_lock: bool = True) -> None:
        """End all runs and write them. Unless told to wait, a locked database is left to the thread and the exit."""
        worker = self._worker
        worker.stop(CLOSE_SECONDS)
        try:
            while not worker.stopped.wait(_PATIENCE_SECONDS):
                if worker.locked and not wait_for_lock:
                    return
                if worker.locked:
                    advice = f"Waiting up to {CLOSE_SECONDS} s; Ctrl-C saves the runs beside it."
                    worker.tell("waiting", f"{worker.path} is locked. {advice}")
        except KeyboardInterrupt:
            worker.stop(0)
            worker.stopped.wait()
        atexit.unregister(self.close)
        _open.discard(self)

    def _start(self, path: Path, *, is_child: bool) -> None:
        self._worker = Worker(path, Tracker(self._labels, self._settings))
        self._lock, self._is_child = threading.Lock(), is_child
        self._bytes_in = 0
        self._dropping = False
        if not is_child:
            self._worker.start()


_open: weakref.WeakSet[Recorder] = weakref.WeakSet()
_paused: list[Recorder] = []


def _before_fork() -> None:
    for recorder in list(_open):
        recorder._worker.pause()
        _paused.append(recorder)


def _after_fork(*, in_child: bool) -> None:
    while _paused:
        recorder = _paused.pop()
        if in_child:
            recorder._start(recorder.path, is_child=True)
        else:
            recorder._worker.resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
