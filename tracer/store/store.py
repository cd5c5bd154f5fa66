"""One open database."""

import contextlib
import json
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracer.errors import TracerError
from tracer.store import listing
from tracer.store.connection import connect, transaction
from tracer.store.listing import RunFilter
from tracer.text import storable

# The model is imported where it is needed: listing runs should not pay for it.
if TYPE_CHECKING:
    from tracer.model import Finding, Run
    from tracer.store.writer import Batch

_EVERY_RUN = RunFilter()
_STALE = """(r.checked_with IS NOT ? OR r.held_until IS NOT NULL OR (r.drifted_from IS NOT NULL AND NOT r.compared))
    AND coalesce(r.held_until, 0) < ?"""


class Store:
    """Several threads may share one; several processes may each open the same file."""

    def __init__(self, path: Path | None, *, patience: float = 30) -> None:
        self.path = path
        self.connection = connect(path, patience)
        self._writing = threading.RLock()

    def close(self) -> None:
        self.connection.close()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._writing, transaction(self.connection):
                yield self.connection
        except sqlite3.Error as error:
            raise TracerError(f"Cannot write to the database {self.path}: {error}") from error

    def version(self) -> int:
        """Changes whenever another connection commits: a cheap thing to poll."""
        return int(self.connection.execute("PRAGMA data_version").fetchone()[0])

    def runs(
        self,
        which: RunFilter = _EVERY_RUN,
        *,
        sort: str = "time",
        descending: bool = True,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[dict[str, Any]]:
        """Rows of the `runs` view."""
        return listing.list_runs(self.connection, which, sort, descending, limit, offset)

    def count(self, which: RunFilter = _EVERY_RUN) -> int:
        source, values = which.sql()
        return int(self.connection.execute(f"SELECT count(*) {source}", values).fetchone()[0])

    def resolve(self, reference: str) -> str | None:
        return listing.resolve(self.connection, reference)

    def step_count(self, run_id: str) -> int | None:
        row = self.connection.execute("SELECT step_count FROM run_rows WHERE id = ?", (run_id,)).fetchone()
        return None if row is None else int(row[0])

    def load(self, run_id: str) -> "Run":
        """The header and the stored findings. Steps are read when they are asked for."""
        from tracer.model import Run
        from tracer.store import lazy, rows

        cursor = self.connection.cursor()
        cursor.row_factory = sqlite3.Row
        row = cursor.execute(
            "SELECT r.*, v.status AS status_now FROM run_rows r JOIN runs v ON v.id = r.id WHERE r.id = ?", (run_id,)
        ).fetchone()
        if row is None:
            raise TracerError(f"There is no run {run_id} in {self.path}.")
        reader = lazy.RunReader(self.connection, row["number"])
        findings = self.connection.execute(
            f"""SELECT {", ".join(rows.FINDING)}, d.key IS NOT NULL
            FROM finding_rows f LEFT JOIN dismissals d USING (run, key)
            WHERE run = ? AND step < ? ORDER BY step, rule, key""",
            (row["number"], row["step_count"]),
        )
        return Run(
            **{**rows.header_of(row), "status": row["status_now"]},
            findings=[rows.finding_of(each) for each in findings],
            steps=lazy.StoredSteps(reader, row["step_count"]),
            messages=lazy.StoredMessages(reader, row["message_count"]),
            responses=lazy.StoredResponses(reader, row["step_count"]),
        )

    def drifted_from(self, run_id: str) -> "Run | None":
        """The run before this one under its name, if that had other tools."""
        sql = "SELECT earlier.id FROM run_rows r JOIN run_rows earlier ON earlier.id = r.drifted_from WHERE r.id = ?"
        row = self.connection.execute(sql, (run_id,)).fetchone()
        return None if row is None else self.load(row[0])

    def write(self, batches: Iterable["Batch"]) -> None:
        from tracer.store.writer import write

        with self.writing() as connection:
            for batch in batches:
                write(connection, batch)

    def stale(self, key: str, which: RunFilter = _EVERY_RUN) -> list[str]:
        """Runs whose findings came from other rules or settings, or whose recorder died. Newest first."""
        source, values = which.sql()
        sql = f"SELECT r.id {source} AND {_STALE} ORDER BY r.sort_at DESC"
        return [row[0] for row in self.connection.execute(sql, (*values, key, time.time()))]

    def save_findings(self, run_id: str, step_count: int, findings: Iterable["Finding"], key: str) -> None:
        """Replace a run's findings, unless it has grown or is being recorded."""
        from tracer.store.writer import write_findings

        with self.writing() as connection:
            for (number,) in connection.execute(
                """UPDATE run_rows SET checked_with = ?, held_until = NULL, compared = 1
                WHERE id = ? AND step_count = ? AND coalesce(held_until, 0) < ? RETURNING number""",
                (key, run_id, step_count, time.time()),
            ).fetchall():
                connection.execute("DELETE FROM finding_rows WHERE run = ?", (number,))
                write_findings(connection, number, {finding.key: finding for finding in findings})

    def dismissed(self, run_id: str) -> set[str]:
        sql = "SELECT key FROM dismissals JOIN run_rows ON run = number WHERE id = ?"
        return {row[0] for row in self.connection.execute(sql, (run_id,))}

    def dismiss(self, run_id: str, finding_key: str, dismissed: bool = True) -> None:
        from tracer.store.writer import count_findings

        change = (
            "INSERT OR IGNORE INTO dismissals VALUES (?, ?)"
            if dismissed
            else "DELETE FROM dismissals WHERE run = ? AND key = ?"
        )
        with self.writing() as connection:
            for (number,) in connection.execute("SELECT number FROM run_rows WHERE id = ?", (run_id,)).fetchall():
                connection.execute(change, (number, storable(finding_key)))
                count_findings(connection, number)

    def delete(self, run_ids: Collection[str]) -> int:
        """Remove runs with their children and the content that only they use, and give the space back."""
        from tracer.store.writer import clear

        with self.writing() as connection:
            numbers = [
                row[0]
                for row in connection.execute(
                    """WITH RECURSIVE family (id) AS (
                        SELECT value FROM json_each(?)
                        UNION SELECT child.id FROM run_rows child JOIN family ON child.parent = family.id
                    ) SELECT number FROM run_rows JOIN family USING (id)""",
                    (json.dumps(list(run_ids)),),
                )
            ]
            for number in numbers:
                clear(connection, number)
            gone = f"({', '.join(map(str, numbers))})"
            connection.execute(
                f"""DELETE FROM content WHERE key IN (
                    SELECT key FROM content_uses WHERE run IN {gone}
                    EXCEPT SELECT key FROM content_uses WHERE run NOT IN {gone})"""
            )
            connection.execute(
                f"DELETE FROM write_rows WHERE run_id IN (SELECT id FROM run_rows WHERE number IN {gone})"
            )
            for table, column in (("content_uses", "run"), ("dismissals", "run"), ("run_rows", "number")):
                connection.execute(f"DELETE FROM {table} WHERE {column} IN {gone}")
        if numbers:
            self.connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
        return len(numbers)
