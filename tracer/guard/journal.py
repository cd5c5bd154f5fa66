"""What the guarded loop keeps in the database: its writes, so that none is carried out twice, and its pages."""

import hashlib
import json
from collections.abc import Collection
from functools import cached_property
from typing import Any

from tracer.errors import TracerError
from tracer.guard.limits import canonical
from tracer.guard.watch import Guard, Watched
from tracer.model import Content
from tracer.store import Store

_KEPT = "kept"
"""The key of a row which says that this run's writes, if any began, are all here."""
_PAGES = "pages:"


class Journal:
    """Each method raises `TracerError` if the database fails it."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.watched: Watched | None = None

    @cached_property
    def run_id(self) -> str:
        """Of the first run, where one resumes another."""
        assert self.watched is not None
        if self.watched.resumes is None:
            self._guard.recorder.flush()
        if (run_id := self.watched.resumes or self.watched.run_id) is None:
            raise TracerError("The run could not be saved.")
        return run_id

    def start(self) -> None:
        self._change("INSERT OR IGNORE INTO write_rows VALUES (?, ?, NULL)", [_KEPT])

    def was_started(self) -> bool:
        return self.look_up(_KEPT)[0]

    def prepare(self) -> None:
        """The turn that asks for a write must be saved before it, or there would be nothing to resume from."""
        if not self._guard.recorder.flush():
            raise TracerError("The run could not be saved.")

    def key(self, name: str, arguments: Any) -> str:
        """Of the masked arguments, since a resumed run has no others."""
        call = canonical(name, self._guard.masker.json(arguments, is_data=True))
        return hashlib.sha256(self.run_id.encode() + call).hexdigest()[:32]

    def look_up(self, key: str) -> tuple[bool, Content | None]:
        """Whether the write was begun, and its result if it was also finished."""
        rows = self._rows(key)
        return key in rows, rows.get(key)

    def begin(self, keys: Collection[str], *, again: bool) -> None:
        """Unless it is meant to be `again`, this fails if another process has begun the same write."""
        self._change(f"INSERT OR {'REPLACE' if again else 'ABORT'} INTO write_rows VALUES (?, ?, NULL)", keys)

    def finish(self, keys: Collection[str], result: Content | list[str]) -> None:
        text = json.dumps(self._guard.masker.json(result))
        self._change("INSERT OR REPLACE INTO write_rows VALUES (?, ?, ?)", keys, text)

    def forget(self, keys: Collection[str]) -> None:
        self._change("DELETE FROM write_rows WHERE run_id = ? AND key = ?", keys)

    def keep_pages(self, number: int, pages: list[str]) -> None:
        self.finish([f"{_PAGES}{number}"], pages)

    def pages(self) -> dict[int, list[str]]:
        return {int(key.removeprefix(_PAGES)): pages for key, pages in self._rows(f"{_PAGES}*").items()}

    def close(self) -> None:
        if "_store" in vars(self):
            self._store.close()

    @cached_property
    def _store(self) -> Store:
        store = Store(self._guard.recorder.path)
        store.connection.execute("PRAGMA synchronous = FULL")  # it must outlast a power cut, as the write will
        return store

    def _rows(self, pattern: str) -> dict[str, Any]:
        sql, given = "SELECT key, result FROM write_rows WHERE run_id = ? AND key GLOB ?", (self.run_id, pattern)
        with self._store.writing() as connection:
            return {key: json.loads(result or "null") for key, result in connection.execute(sql, given)}

    def _change(self, sql: str, keys: Collection[str], *more: str) -> None:
        rows = [(self.run_id, key, *more) for key in keys]  # first, since finding the id can wait for the recorder
        with self._store.writing() as connection:
            connection.executemany(sql, rows)
