"""The write-ahead record of a run's writes, by which none is carried out twice."""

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


class Journal:
    """Each method raises `TracerError` if the database fails it."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.run_id: str | None = None
        """Of the first run, where one resumes another."""

    def prepare(self, watched: Watched) -> None:
        """The turn that asks for a write must be saved before it, or there would be nothing to resume from."""
        if not self._guard.recorder.flush() or not (self.run_id or watched.run_id):
            raise TracerError("The run could not be saved.")
        self.run_id = self.run_id or watched.run_id

    def key(self, name: str, arguments: Any) -> str:
        """Of the masked arguments, since a resumed run has no others."""
        call = canonical(name, self._guard.masker.json(arguments, is_data=True))
        return hashlib.sha256(f"{self.run_id}".encode() + call).hexdigest()[:32]

    def look_up(self, key: str) -> tuple[bool, Content | None]:
        """Whether the write was begun, and its result if it was also finished."""
        with self._store.writing() as connection:
            sql = "SELECT result FROM write_rows WHERE run_id = ? AND key = ?"
            row = connection.execute(sql, (self.run_id, key)).fetchone()
        return row is not None, None if row is None or row[0] is None else json.loads(row[0])

    def begin(self, keys: Collection[str], *, again: bool) -> None:
        """Unless it is meant to be `again`, this fails if another process has begun the same write."""
        self._change(f"INSERT OR {'REPLACE' if again else 'ABORT'} INTO write_rows VALUES (?, ?, NULL)", keys)

    def finish(self, keys: Collection[str], result: Content) -> None:
        text = json.dumps(self._guard.masker.json(result))
        self._change("INSERT OR REPLACE INTO write_rows VALUES (?, ?, ?)", keys, text)

    def forget(self, keys: Collection[str]) -> None:
        self._change("DELETE FROM write_rows WHERE run_id = ? AND key = ?", keys)

    def close(self) -> None:
        if "_store" in vars(self):
            self._store.close()

    @cached_property
    def _store(self) -> Store:
        store = Store(self._guard.recorder.path)
        store.connection.execute("PRAGMA synchronous = FULL")  # it must outlast a power cut, as the write will
        return store

    def _change(self, sql: str, keys: Collection[str], *more: str) -> None:
        with self._store.writing() as connection:
            connection.executemany(sql, [(self.run_id, key, *more) for key in keys])
