"""Putting imported runs into the database: only what is new."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Literal, NamedTuple, Self

from tracer.formats import slices
from tracer.formats.dialogue import run_id
from tracer.formats.slices import OvertakenError, Slices
from tracer.model import Row, Run
from tracer.parallel import can_fork, prefetched
from tracer.rules import Checks, Settings
from tracer.store import Store
from tracer.store.writer import Batch, pack, write
from tracer.text import storable

_RUNS_A_FORK = 64


class Imported(NamedTuple):
    id: str
    name: str
    parent: str | None
    state: Literal["new", "grown", "known"]
    faults: int | None


class Storing:
    """Use it as a context manager: small runs wait to share a transaction."""

    def __init__(self, db: Path, settings: Settings | None) -> None:
        """Without settings, each run is checked when it is first looked at."""
        self.imported: list[Imported] = []
        self.folder, self._db, self._settings = db.parent, db, settings
        self._checks = None if settings is None else Checks(settings)
        self._waiting: list[tuple[Run, Batch]] = []
        self._weight = 0.0
        self._begun: dict[int, Slices] = {}
        """Runs that are being written while they are being built."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            while self._waiting and failure is None:
                self._flush()
        finally:
            self._close()

    def follow(self, run: Run, fraction: float) -> None:
        """Make a start on a long new run while it is being built. `add` must then get its family."""
        if (begun := self._begun.get(id(run))) is None:
            if self._store.step_count(run.id) is not None:
                return
            if can_fork():
                begun = self._begun[id(run)] = Slices(run, self._db)
        if begun is not None and begun.is_due(fraction):
            self._close()
            begun.write_ahead(fraction)
        if self._checks is not None:
            self._checks.advance(run)
        if begun is not None and fraction >= 1:
            # What comes next touches all of the run, which would be copied whole if a writer were still there.
            self._close()
            begun.share_rest()

    def add(self, family: list[Run], on_progress: Callable[[float], object] = lambda fraction: None) -> None:
        """A family that could not be built is empty. What `follow` has written of it stays, as `incomplete`."""
        ids: dict[str | None, str] = {}
        for run, is_checked in self._checked_ahead(family):
            given, run.parent = run.id, ids.get(run.parent, run.parent)
            self._add(run, on_progress, is_checked=is_checked)
            ids[given] = run.id
        while self._begun:
            _, broken = self._begun.popitem()
            broken.wait()
            if self._store.step_count(broken.run.id):
                self.imported.append(Imported(broken.run.id, broken.run.name, broken.run.parent, "new", None))

    @cached_property
    def _store(self) -> Store:
        return Store(self._db)

    def _close(self) -> None:
        if store := vars(self).pop("_store", None):
            store.close()

    def _checked_ahead(self, family: list[Run]) -> Iterator[tuple[Run, bool]]:
        """Each run, and whether another process has checked it. That copies what it reads, so it gets a few at once."""
        for start in range(0, len(family), _RUNS_A_FORK):
            runs = family[start : start + _RUNS_A_FORK]
            is_worth_it = self._checks is not None and len(runs) > _RUNS_A_FORK // 2 and can_fork()
            new = {id(run): run for run in runs if is_worth_it and self._is_short_and_new(run)}
            if self._checks is None or not new:
                yield from zip(runs, repeat(False))
                continue
            self._close()
            with prefetched((run.findings for run in map(self._checks.renew, new.values())), self.folder) as found:
                for run in runs:
                    if id(run) in new:
                        run.findings = next(found)
                    yield run, id(run) in new

    def _is_short_and_new(self, run: Run) -> bool:
        return id(run) not in self._begun and slices.weight(run.steps) < 1 and self._store.step_count(run.id) is None

    def _add(self, run: Run, on_progress: Callable[[float], object], *, is_checked: bool = False) -> None:
        if begun := self._begun.pop(id(run), None):
            self._write_long(begun, "new", on_progress)
            return
        # A different run that has the same id, such as the original of a scrubbed trace, is never overwritten.
        while (stored := self._stored(run.id)) is not None and (settled := _shared_steps(stored, run)) is None:
            run.id = run_id(run.id)
        if stored is not None and _extent(stored) >= _extent(run):
            self._note(stored, "known")
        elif stored is not None:
            self._write_long(Slices(run, self._db, settled or 0, len(stored.steps)), "grown", on_progress)
        elif (weight := slices.weight(run.steps)) >= 1:
            self._write_long(Slices(run, self._db), "new", on_progress)
        else:
            if not is_checked:
                self._check(run)
            self._waiting.append((run, pack(run, self._settings.key if self._settings else None)))
            self._weight += weight
            if self._weight >= 1:
                self._flush()

    def _check(self, run: Run) -> None:
        if self._checks is not None:
            self._checks.renew(run, dismissed=self._store.dismissed(run.id))

    def _stored(self, identity: str) -> Run | None:
        return None if self._store.step_count(identity) is None else self._store.load(identity)

    def _note(self, run: Run, state: Literal["new", "grown", "known"]) -> None:
        faults = sum(finding.is_fault for finding in run.findings) if self._settings else None
        self.imported.append(Imported(run.id, run.name, run.parent, state, faults))

    def _flush(self) -> None:
        waiting, self._waiting, self._weight = self._waiting, [], 0
        overtaken = []
        with self._store.writing() as connection:
            for run, batch in waiting:
                if self._store.step_count(run.id) is None:
                    write(connection, batch)
                    self._note(run, "new")
                else:
                    overtaken.append(run)
        for run in overtaken:
            self._add(run, lambda fraction: None)

    def _write_long(self, rest: Slices, state: Literal["new", "grown"], on_progress: Callable[[float], object]) -> None:
        try:
            rest.write_rest(self._store, on_progress)
        except OvertakenError:
            self._add(rest.run, on_progress)
            return
        self._check(run := rest.run)
        if self._settings is not None:
            self._store.save_findings(run.id, len(run.steps), run.findings, self._settings.key)
        self._note(run, state)


def _shared_steps(stored: Run, run: Run) -> int | None:
    """How many steps need no writing, or `None` if neither run is the start of the other.

    The shorter one's last turn may differ: a transcript gets an answer's calls one by one.
    """
    shorter = min(stored.steps, run.steps, key=len)
    settled = shorter.seek(len(shorter) - 1, -1, kinds=("turn",)) or 0
    compared = settled if run.source == "claude-code" else len(shorter)
    for start in range(0, compared, slices.STEPS_AT_ONCE):
        stop = min(compared, start + slices.STEPS_AT_ONCE)
        if list(map(_gist, stored.steps.rows(start, stop))) != list(map(_gist, run.steps.rows(start, stop))):
            return None
    return settled


def _extent(run: Run) -> tuple[int, float, int, bool]:
    return len(run.steps), run.ended_at or 0, run.usage.output_tokens or 0, run.status != "incomplete"


def _gist(row: Row) -> tuple[str, str, str]:
    return row.kind, storable(row.label or ""), row.summary
