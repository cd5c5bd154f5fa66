"""The recorder's thread, which reads, checks and writes."""

import contextlib
import logging
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from tracer.errors import TracerError
from tracer.model import Notice
from tracer.record.builder import new_run_id
from tracer.record.exchange import Exchange
from tracer.record.saver import Saver
from tracer.record.tracker import Tracker
from tracer.store.connection import is_busy
from tracer.wire import WireError

log = logging.getLogger("tracer")

MOST_OPEN_RUNS = 1000
MOST_OPEN_BYTES = 64 * 2**20
_ALWAYS_OPEN = 8
"""The latest runs are never ended to make room, however large they are."""
_LULL_SECONDS = 0.025
_LONGEST_WAIT = 0.25
_TICK_SECONDS = 1


class Worker:
    def __init__(self, path: Path, tracker: Tracker) -> None:
        self.path = path
        self.run_ids: dict[str, None] = {}
        self.problems: dict[str, str] = {}
        self.bytes_read = self.bytes_unsaved = 0
        self.locked = False
        """Whether the last save found the database locked."""
        self.stopped = threading.Event()
        self._tracker, self._saver = tracker, Saver(path, tracker)
        self._jobs: deque[Callable[[Tracker], object]] = deque()
        self._flushes: list[threading.Event] = []
        self._wake, self._hurry = threading.Event(), threading.Event()
        self._unstarted, self._busy = threading.Lock(), threading.Lock()
        self._give_up_at: float | None = None

    # For any thread.

    def start(self) -> None:
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, name="tracer-recorder", daemon=True).start()

    def put(self, job: Callable[[Tracker], object]) -> None:
        if self._give_up_at is None:
            self._jobs.append(job)
            if not self._wake.is_set():
                self.start()
                self._wake.set()

    def flush(self, timeout: float) -> bool:
        if self._give_up_at is not None:
            return self.stopped.wait(timeout) and not self._tracker.changed
        done = threading.Event()
        self.put(lambda _: self._flushes.append(done))
        self._hurry.set()
        return done.wait(timeout)

    def stop(self, patience: float) -> None:
        """Have the thread end all runs, and wait at most `patience` seconds more for a locked database."""
        deadline = time.monotonic() + patience
        self._give_up_at = min(deadline, self._give_up_at or deadline)
        if self._unstarted.acquire(blocking=False):
            self.stopped.set()
        self._wake.set()
        self._hurry.set()

    def pause(self) -> None:
        """Hold the thread between two batches, with the database closed: SQLite must not be carried over a fork."""
        self._busy.acquire()
        self._saver.close()

    def resume(self) -> None:
        self._busy.release()

    def tell(self, kind: str, problem: str) -> None:
        if kind not in self.problems:
            self.problems[kind] = problem
            log.warning("tracer: %s", problem)

    # For jobs.

    def take(self, exchange: Exchange, size: int) -> None:
        self.bytes_read += size
        live, _ = self._tracker.take(exchange)
        self.run_ids[live.builder.run.id] = None

    def lost(self, kind: str, cause: str) -> None:
        """We cannot tell whose exchange it was, so every run that was expecting one is marked."""
        self.tell(kind, f"a request was not recorded: {cause}. The agent is not affected.")
        text = f"A request, perhaps of this run, was not recorded: {cause}."
        waiting = [live for live in self._tracker.runs if live.builder.waiting]
        unmarked = [live for live in waiting if not isinstance(live.builder.steps[-1], Notice)]
        self._tracker.notice(Notice(reason="gap", text=text, at=time.time()), unmarked)

    def _work(self) -> None:
        try:
            while self._give_up_at is None:
                self._wake.wait(_TICK_SECONDS)
                self._wait_for_a_lull()
                self._wake.clear()
                self._hurry.clear()
                with self._busy:
                    self._drain()
                    self._make_room()
                    self._save()
            self._finish()
        finally:
            self.stopped.set()

    def _finish(self) -> None:
        with self._busy:
            self._drain()
            self._tracker.finish_all()
        while True:
            with self._busy:
                if self._save() or not self.locked or time.monotonic() >= (self._give_up_at or 0):
                    self._saver.close()
                    return self._rescue() if self._tracker.changed else None
            time.sleep(_LULL_SECONDS)

    def _wait_for_a_lull(self) -> None:
        """This thread shares the interpreter with the traffic, so it works while the agent waits for its model."""
        deadline, seen = time.monotonic() + _LONGEST_WAIT, -1
        while seen != len(self._jobs) and time.monotonic() < deadline:
            seen = len(self._jobs)
            if self._hurry.wait(_LULL_SECONDS):
                return

    def _drain(self) -> None:
        """Stops at the jobs that were there at the start, so that saving keeps pace under load."""
        for _ in range(len(self._jobs)):
            try:
                self._jobs.popleft()(self._tracker)
            except WireError as error:
                self.lost("unreadable", str(error))
            except Exception as error:
                # Only the type: an error's text can quote what was being recorded.
                self.lost("fault", f"the recorder failed with {type(error).__name__}")

    def _make_room(self) -> None:
        """Memory is bounded by ending the runs least likely to go on: those that wait for nothing, oldest first."""
        tracker, now = self._tracker, time.monotonic()
        weight = sum(live.weight for live in tracker.runs)
        for live in sorted(list(tracker.runs)[:-_ALWAYS_OPEN], key=lambda live: live.builder.waiting):
            if len(tracker.runs) <= MOST_OPEN_RUNS and weight <= MOST_OPEN_BYTES:
                return
            if now - live.seen_at > (600 if live.builder.waiting else 5):
                weight -= live.weight
                tracker.finish(live)

    def _save(self) -> bool:
        try:
            self._saver.save()
            self.locked = False
        except Exception as error:
            self.locked = is_busy(error)
            if not self.locked:
                cause = str(error) if isinstance(error, TracerError) else f"saving failed with {type(error).__name__}"
                self.tell("database", f"{cause}. The agent is not affected.")
            return False
        finally:
            self.bytes_unsaved = self._saver.unsaved_bytes
        while self._flushes:
            self._flushes.pop().set()
        return True

    def _rescue(self) -> None:
        """Runs that the database would not take go into a new one, beside it or else among the temporary files."""
        name = f"{self.path.stem}-rescued-{new_run_id()}.db"
        for path in (self.path.with_name(name), Path(tempfile.gettempdir(), name)):
            saver = Saver(path, self._tracker)
            with contextlib.suppress(Exception), contextlib.closing(saver):
                saver.save()
                self.tell("rescued", f"what {self.path} would not take is saved. See it with: tracer view --db {path}")
                self.path = path
                return
        self.tell("lost", f"the last turns could not be saved to {self.path} or anywhere else")
