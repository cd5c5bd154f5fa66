"""The recorder: a queue that never blocks the agent, and a thread that reads, checks and writes."""

import atexit
import contextlib
import logging
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from tracer.errors import TracerError
from tracer.model import Decision, Notice
from tracer.record.builder import new_run_id
from tracer.record.exchange import Exchange
from tracer.record.saver import Saver
from tracer.record.tracker import Labels, Tracker
from tracer.rules import Settings
from tracer.store.connection import is_busy
from tracer.wire import WireError

T = TypeVar("T")
log = logging.getLogger("tracer")

QUEUE_BYTES = 256 * 2**20
"""What may wait in memory, unread or unwritten. Beyond it, exchanges are dropped and the gap is marked."""
CLOSE_SECONDS = 60
"""How long an exit waits for a locked database."""
IDLE_SECONDS = 3600
"""A run that has been silent this long is ended."""
MOST_OPEN_RUNS = 1000
MOST_OPEN_BYTES = 64 * 2**20
_LULL_SECONDS = 0.025
_LONGEST_WAIT = 0.25
_TICK_SECONDS = 1


class Recorder:
    """Any thread may call it, and no method raises because recording failed."""

    def __init__(self, path: Path, labels: Labels, settings: Settings | None = None) -> None:
        self.path = path.absolute()
        self.run_ids: dict[str, None] = {}
        """Every run recorded so far, in order."""
        self.problems: dict[str, str] = {}
        """What went wrong, by kind. Each is logged once."""
        settings = settings or Settings.find()
        _ = settings.rules  # a mistake in the settings should be an error here, and not on the thread
        self._tracker = Tracker(labels, settings)
        self._saver = Saver(self.path, self._tracker)
        self._jobs: deque[Callable[[Tracker], object]] = deque()
        self._bytes_in = self._bytes_out = self._unsaved = 0
        self._lock = threading.Lock()
        self._dropping = self._locked = False
        self._flushes: list[threading.Event] = []
        self._wake, self._hurry = threading.Event(), threading.Event()
        self._give_up_at: float | None = None
        self._thread = threading.Thread(target=self._work, name="tracer-recorder", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def submit(self, exchange: Exchange) -> None:
        size = exchange.size
        with self._lock:
            fits = self._bytes_in - self._bytes_out + self._unsaved + size <= QUEUE_BYTES
            first_drop, self._dropping = not (fits or self._dropping), not fits
            self._bytes_in += size * fits
        if fits:
            self.later(lambda tracker: self._take(exchange, size))
        elif first_drop:
            self.later(lambda tracker: self._lost("queue", "the recorder's queue was full"))

    def decide(self, decision: Decision) -> None:
        decision.at = decision.at or time.time()
        self.later(lambda tracker: tracker.decide(decision))

    def time_call(self, call_id: str, duration_ms: float, traceback: str | None = None) -> None:
        self.later(lambda tracker: tracker.time_call(call_id, duration_ms, traceback))

    def later(self, job: Callable[[Tracker], object]) -> None:
        """Run `job` on the recorder's thread, after all that was handed in before it."""
        if self._give_up_at is None:
            self._jobs.append(job)
            if not self._wake.is_set():
                self._wake.set()

    def ask(self, question: Callable[[Tracker], T]) -> T:
        """Like `later`, but waits for the answer. For use while the recorder is open."""
        answer: Future[T] = Future()

        def job(tracker: Tracker) -> None:
            try:
                answer.set_result(question(tracker))
            except Exception as error:
                answer.set_exception(error)

        self.later(job)
        self._hurry.set()
        return answer.result(CLOSE_SECONDS)

    def flush(self, timeout: float = 10) -> bool:
        """Wait until all that was handed in is in the database. Returns whether it is."""
        if self._give_up_at is not None:
            self._thread.join(timeout)
            return not self._tracker.changed
        done = threading.Event()
        self.later(lambda tracker: self._flushes.append(done))
        self._hurry.set()
        return done.wait(timeout)

    def close(self, *, wait_for_lock: bool = True) -> None:
        """End all runs and write them. Unless told to wait, a locked database is left to the thread and the exit."""
        if self._give_up_at is None:
            self._give_up_at = time.monotonic() + CLOSE_SECONDS
        self._wake.set()
        self._hurry.set()
        patient_until = time.monotonic() + 2
        while self._thread.is_alive():
            self._thread.join(0.05)
            if self._locked and not wait_for_lock and time.monotonic() > patient_until:
                return
        atexit.unregister(self.close)

    def _work(self) -> None:
        while self._give_up_at is None:
            self._wake.wait(_TICK_SECONDS)
            self._wait_for_a_lull()
            self._wake.clear()
            self._hurry.clear()
            self._drain()
            self._end_idle_runs()
            self._save()
        self._drain()
        self._tracker.finish_all()
        while not self._save() and self._locked and time.monotonic() < self._give_up_at:
            time.sleep(_LULL_SECONDS)
        self._saver.close()
        if self._tracker.changed:
            self._rescue()

    def _rescue(self) -> None:
        """Runs that the database would not take go into a new one, beside it or else among the temporary files."""
        name = f"{self.path.stem}-rescued-{new_run_id()}.db"
        for path in (self.path.with_name(name), Path(tempfile.gettempdir(), name)):
            saver = Saver(path, self._tracker)
            with contextlib.suppress(Exception), contextlib.closing(saver):
                saver.save()
                self._tell("rescued", f"what {self.path} would not take is saved. See it with: tracer view --db {path}")
                self.path = path
                return
        self._tell("lost", f"the last turns could not be saved to {self.path} or anywhere else")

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
                self._lost("unreadable", str(error))
            except Exception as error:
                # Only the type: an error's text can quote what was being recorded.
                self._lost("fault", f"the recorder failed with {type(error).__name__}")

    def _take(self, exchange: Exchange, size: int) -> None:
        self._bytes_out += size
        live, _ = self._tracker.take(exchange)
        self.run_ids[live.builder.run.id] = None

    def _save(self) -> bool:
        try:
            self._saver.save()
            self._locked = False
        except Exception as error:
            self._locked = is_busy(error)
            if not self._locked:
                cause = str(error) if isinstance(error, TracerError) else f"saving failed with {type(error).__name__}"
                self._tell("database", f"{cause}. The agent is not affected.")
            return False
        finally:
            self._unsaved = self._saver.unsaved_bytes
        while self._flushes:
            self._flushes.pop().set()
        return True

    def _end_idle_runs(self) -> None:
        """Memory is bounded by ending the runs least likely to go on: those that wait for nothing, oldest first."""
        tracker, now = self._tracker, time.monotonic()
        weight = sum(live.weight for live in tracker.runs)
        for live in sorted(tracker.runs, key=lambda live: live.builder.waiting):
            idle = now - live.seen_at
            crowded = len(tracker.runs) > MOST_OPEN_RUNS or weight > MOST_OPEN_BYTES
            if idle > IDLE_SECONDS or (crowded and idle > (600 if live.builder.waiting else 5)):
                weight -= live.weight
                tracker.finish(live)

    def _lost(self, kind: str, cause: str) -> None:
        """We cannot tell whose exchange it was, so every run that was expecting one is marked."""
        self._tell(kind, f"a request was not recorded: {cause}. The agent is not affected.")
        notice = Notice(
            reason="gap", text=f"A request, perhaps of this run, was not recorded: {cause}.", at=time.time()
        )
        unmarked = [live for live in self._tracker.runs if not isinstance(live.builder.steps[-1], Notice)]
        self._tracker.notice(notice, [live for live in unmarked if live.builder.waiting])

    def _tell(self, kind: str, problem: str) -> None:
        if kind not in self.problems:
            self.problems[kind] = problem
            log.warning("tracer: %s", problem)
