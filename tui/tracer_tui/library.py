"""The runs on show: a database, or a file's runs held in memory."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracer.api.database import Database
from tracer.model import Finding, Run
from tracer.store import RunFilter, Store

if TYPE_CHECKING:
    from tracer.guard.pending import Pending

Listed = dict[str, Any]
"""A row of the `runs` view."""


class _FileRuns(Database):
    def __init__(self, path: Path, file: Path) -> None:
        from tracer.store.writer import pack

        super().__init__(path)
        self._memory = Store(None)
        self._memory.write(pack(run, self.settings.key) for run in self.load_all(file))

    @property
    def store(self) -> Store:
        return self._memory


class Library:
    def __init__(self, path: Path, file: Path | None = None) -> None:
        self.database = Database(path) if file is None else _FileRuns(path, file)
        self.file = file

    @classmethod
    def open(cls, path: Path, reference: str | None) -> "tuple[Library, str | None]":
        """The library that holds a RUN, and the run to start at, if it names only one."""
        if reference is not None and os.path.isfile(reference):
            library = cls(path, Path(reference))
            runs = library.store.runs()
            ids = {run["id"] for run in runs}
            roots = [run["id"] for run in runs if run["parent"] not in ids]
            return library, roots[0] if len(roots) == 1 else None
        library = cls(path)
        library.version()  # a file that is no database is refused before the screen is taken over
        return library, None if reference is None else library.database.resolve(reference)

    @property
    def store(self) -> Store:
        return self.database.store

    def version(self) -> tuple[Path | None, int]:
        """Changes when someone else writes, and when the database is first created."""
        return self.store.path, self.store.version()

    def faults(self, runs: list[Listed]) -> dict[str, list[tuple[str, str]]]:
        """By run: the severity and the name of each rule that found a fault, the worst and earliest first."""
        ids = [run["id"] for run in runs if run["faults"]]
        found: dict[str, list[tuple[str, str]]] = {}
        for run_id, severity, rule in self.store.connection.execute(
            f"""SELECT run_id, min(severity), rule FROM findings
            WHERE severity != 'note' AND run_id IN ({", ".join("?" * len(ids))})
            GROUP BY run_id, rule ORDER BY 2, min(step)""",
            ids,
        ):
            found.setdefault(run_id, []).append((severity, rule))
        return found

    def children(self, run_id: str, side: bool | None = None) -> list[Run]:
        listed = self.store.runs(RunFilter(parent=run_id, side=side), descending=False)
        return [self.store.load(child["id"]) for child in listed]

    def descendants(self, run_id: str) -> list[Run]:
        return list(self.database.family(run_id)[1:])

    def stale(self, run_id: str | None = None) -> list[str]:
        """Runs whose stored findings are not today's rules'."""
        if self.store.path is None:
            return []
        return self.store.stale(self.database.settings.key, RunFilter(id=run_id))

    def recheck(self, run_id: str) -> list[Finding]:
        """For a background thread. It has a connection of its own, so `version` shows what it stores."""
        with Database(self.database.path) as database:
            return database.load(run_id).findings

    def recheck_all(self, wait_for_turn: Callable[[], None]) -> None:
        with Database(self.database.path) as database:
            for run_id in self.stale():
                wait_for_turn()
                database.refresh(RunFilter(id=run_id))

    def held(self) -> "list[Pending]":
        """The calls that wait for a person, at any proxy that records to this database."""
        from tracer.guard.operator import Operator

        return Operator(self.database.path).pending()
