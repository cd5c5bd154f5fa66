"""The database as users see it: runs by any reference, with findings that match today's rules."""

import contextlib
import logging
import os
import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tracer.api.overview import Overview, run_filter
from tracer.errors import TracerError
from tracer.store import RunFilter, Store, default_path
from tracer.text import plural

if TYPE_CHECKING:
    from tracer import model
    from tracer.api.run import Run
    from tracer.rules import Checks, Settings

PathLike = str | os.PathLike[str]
_MANY_RUNS = 40


class Database(Overview):
    """Opens the file only when it is needed. Unless `create` is set, a missing file reads as empty."""

    def __init__(self, path: PathLike | None = None, *, create: bool = False) -> None:
        self.path = default_path() if path is None else Path(path).expanduser()
        self._create = create
        self._store: Store | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
            self._store = None

    @property
    def store(self) -> Store:
        if self._store is None or (self._store.path is None and self.path.exists()):
            self._store = Store(self.path if self._create or self.path.exists() else None)
        return self._store

    @cached_property
    def settings(self) -> "Settings":
        from tracer.rules import Settings

        return Settings.find()

    @property
    def checks(self) -> "Checks":
        from tracer.rules import Checks

        return Checks(self.settings)

    def runs(self, *, limit: int | None = None, **conditions: Any) -> list[dict[str, Any]]:
        """What `tracer ls --json` prints, newest first. The conditions are those of `RunFilter`."""
        which = run_filter(conditions)
        if limit is None or which.rule is not None:
            self.refresh(replace(which, rule=None))
        else:  # only the runs that will be listed
            for run in self.store.runs(which, limit=limit):
                self.refresh(RunFilter(id=run["id"]))
        return self.store.runs(which, limit=limit)

    def load(self, reference: PathLike = "last") -> "Run":
        """A run by its id or a prefix of it, its name, `last`, or the path of a file (its last top-level run)."""
        from tracer.model import main_run

        return main_run(self.load_all(reference))

    def load_all(self, reference: PathLike) -> list["Run"]:
        """Like `load`, but gives every run of a file. Reading a file stores nothing."""
        from tracer.api.run import Run

        if os.path.isfile(reference):
            from tracer.formats import read_runs

            checks = self.checks
            read = [checks.renew(run) for run in read_runs(Path(reference), on_growth=checks.advance)]
            runs = [Run.of(run, file=read) for run in read]
            if not runs:
                raise TracerError(f"{reference} holds no run.")
            return runs
        return [self._stored(self.resolve(os.fspath(reference)))]

    def family(self, reference: PathLike) -> list["Run"]:
        """A stored run and all its sub-agents' runs, depth first and oldest first; or every run of a file."""
        if os.path.isfile(reference):
            return self.load_all(reference)
        return [self._stored(run_id) for run_id in family_ids(self.store, self.resolve(os.fspath(reference)))]

    def _stored(self, run_id: str) -> "Run":
        from tracer.api.run import Run

        stale = self.store.stale(self.settings.key, RunFilter(id=run_id))
        return Run.of(self._recheck(run_id) if stale else self.store.load(run_id), self.store)

    def resolve(self, reference: str) -> str:
        """The id of a stored run."""
        run_id = self.store.resolve(reference)
        if run_id is not None:
            return run_id
        if reference == "last":
            raise TracerError(f"There are no runs in {self.path}. Record one with `tracer run -- CMD`.")
        raise TracerError(f"{reference!r} is no file, and no run's id or name in {self.path}. See `tracer ls`.")

    def refresh(self, which: RunFilter) -> None:
        """Redo the findings of those runs that other rules or settings checked."""
        stale = self.store.stale(self.settings.key, which) if self.store.count(which) else []
        if len(stale) < _MANY_RUNS or threading.active_count() > 1:
            for run_id in stale:
                self._recheck(run_id)
            return
        from tracer.parallel import parallel_map

        _ = self.settings.rules
        logging.getLogger("tracer").warning("tracer: checking %s with today's rules…", plural(len(stale), "run"))
        self.close()  # a connection must not cross a fork
        shares = [stale[start : start + _MANY_RUNS // 4] for start in range(0, len(stale), _MANY_RUNS // 4)]
        for _ in parallel_map(self._recheck_share, shares, large=True):
            pass

    def _recheck(self, run_id: str) -> "model.Run":
        store = self.store
        run = self.checks.renew(store.load(run_id), store.drifted_from(run_id), store.dismissed(run_id))
        # Stored findings only save time: a database that cannot be written can still be read.
        with contextlib.suppress(TracerError):
            store.save_findings(run_id, len(run.steps), run.findings, self.settings.key)
        return run

    def _recheck_share(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            self._recheck(run_id)


def family_ids(store: Store, run_id: str) -> list[str]:
    found: dict[str, None] = {}
    waiting = [run_id]
    while waiting:
        if (each := waiting.pop()) not in found:  # imported runs can name each other as parents
            found[each] = None
            waiting += [child["id"] for child in reversed(store.runs(RunFilter(parent=each), descending=False))]
    return list(found)


def open(db: PathLike | None = None) -> Database:
    """Open a database: by default `TRACER_DB`, else the one in the user's data directory."""
    return Database(db)


def load(run: PathLike = "last", *, db: PathLike | None = None) -> "Run":
    """Load a run by its id or a prefix of it, its name, `last`, or the path of a file."""
    return Database(db).load(run)
