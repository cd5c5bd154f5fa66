"""Keeping the database up to date with a tracker's runs."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from tracer.model import Finding
from tracer.record.grouping import LiveRun
from tracer.record.tracker import Tracker
from tracer.store import Store
from tracer.store.writer import Batch, Progress, pack, write

LEASE_SECONDS = 30
"""How long a run still counts as running after its recorder dies."""
IDLE_SECONDS = 3600
"""How long a silent run still counts as running. It stays open, and can go on later."""
_LOCK_PATIENCE = 0.1
"""Short, so that the recorder goes on reading exchanges while another writer has the lock."""


@dataclass(slots=True)
class _Saved:
    progress: Progress = field(default_factory=Progress)
    findings: dict[str, Finding | None] = field(default_factory=dict)
    """Changes that have not been committed."""
    weight: int = 0


class Saver:
    def __init__(self, path: Path, tracker: Tracker) -> None:
        self._path, self._tracker = path, tracker
        self._store: Store | None = None
        self._saved: dict[LiveRun, _Saved] = {}
        self._renew_at = 0.0

    @property
    def unsaved_bytes(self) -> int:
        saved = self._saved
        return sum(live.weight - (saved[live].weight if live in saved else 0) for live in self._tracker.changed)

    def save(self) -> None:
        """All or nothing: after a `TracerError`, the next call writes the same again."""
        tracker, now = self._tracker, time.time()
        renew = bool(tracker.runs) and now >= self._renew_at
        if not (tracker.changed or renew):
            return
        store = self._store = self._store or Store(self._path, patience=_LOCK_PATIENCE)
        in_order = sorted(tracker.changed, key=lambda live: live.builder.run.started_at or 0)
        with store.writing() as connection:
            batches = {live: batch for live in in_order if (batch := self._pack(store, live, now))}
            for batch in batches.values():
                write(connection, batch)
            if renew:
                leases = [(now + LEASE_SECONDS, _is_running(live), live.builder.run.id) for live in tracker.runs]
                connection.executemany("UPDATE run_rows SET held_until = ?, waiting = ? WHERE id = ?", leases)
        if renew:
            self._renew_at = now + LEASE_SECONDS / 3
        for live, batch in batches.items():
            saved = self._saved.pop(live)
            saved.progress.advance(batch)
            live.builder.revised.clear()
            if live in tracker.runs:
                self._saved[live] = _Saved(saved.progress, weight=live.weight)
        tracker.changed.clear()

    def close(self) -> None:
        """The next `save` opens the database again."""
        if self._store is not None:
            self._store.close()
            self._store = None

    def _pack(self, store: Store, live: LiveRun, now: float) -> Batch | None:
        builder, checker, tracker = live.builder, live.checker, self._tracker
        saved = self._saved.setdefault(live, _Saved())
        is_open = live in tracker.runs
        if saved.progress.steps and store.step_count(builder.run.id) is None:
            # Deleted while it was open. It comes back, whole, only if it has gone on since.
            if len(builder.steps) == saved.progress.steps:
                if not is_open:
                    del self._saved[live]
                return None
            saved.progress = Progress()
        if checker is not None:
            saved.findings.update(checker.take_changes())
        whole = saved.progress.steps == 0
        return pack(
            tracker.snapshot(live) if whole else builder.finish(),
            None if tracker.settings is None else tracker.settings.key,
            since=saved.progress,
            revised=builder.revised,
            findings=None if whole else saved.findings,
            waiting=is_open and _is_running(live),
            held_until=now + LEASE_SECONDS if is_open else None,
        )


def _is_running(live: LiveRun) -> bool:
    return live.builder.waiting and time.monotonic() - live.seen_at < IDLE_SECONDS
