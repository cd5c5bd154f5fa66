"""Writing what is new in a run. Packing needs no database, so it can happen in another process."""

import sqlite3
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracer.errors import TracerError
from tracer.model import Finding, Json, Run
from tracer.store.content import Packer, dump
from tracer.store.rows import FINDING, STEP_BY_KIND, finding_row, header_row, message_cells, step_row, storable_row
from tracer.store.schema import LAST_PLACE, SHIFT
from tracer.text import storable

Rows = list[tuple[Any, ...]]


@dataclass(slots=True)
class Progress:
    """How much of a run is in the database."""

    steps: int = 0
    messages: int = 0
    keys: set[str] = field(default_factory=set)

    def advance(self, batch: "Batch") -> None:
        """Call once the batch is committed."""
        self.steps, self.messages = batch.header["step_count"], batch.header["message_count"]
        self.keys.update(batch.content)


@dataclass(slots=True)
class Batch:
    header: Json
    steps: Rows
    messages: Rows
    responses: Rows
    content: dict[str, str | bytes]
    findings: Mapping[str, Finding | None]
    """By key; `None` removes one."""
    whole: bool
    """It starts at the run's first step, and replaces whatever is stored."""
    tools: str | None
    """In a whole batch: the key of the run's first tool definitions."""


def pack(
    run: Run,
    checked_with: str | None,
    *,
    since: Progress | None = None,
    until: tuple[int, int] | None = None,
    revised: Collection[int] = (),
    findings: Mapping[str, Finding | None] | None = None,
    waiting: bool = False,
    held_until: float | None = None,
) -> Batch:
    """By default the whole run with its findings. `checked_with` is `None` if the rules have not seen it.

    `until` is how many of its steps and messages to take.
    """
    since, (steps, messages) = since or Progress(), until or (len(run.steps), len(run.messages))
    if max(steps, messages) > LAST_PLACE:
        raise TracerError(f"Run {run.id} has more than {LAST_PLACE:,} steps, which is the limit.")
    packer = Packer(since.keys)
    new = range(since.steps, steps) if run.responses else ()
    changed = [*(run.steps[index] for index in revised if index < since.steps), *run.steps[since.steps : steps]]
    said = run.messages[since.messages : messages]
    responses = [(index, response) for index in new if (response := run.responses.get(index))]
    return Batch(
        header={
            **header_row(run),
            "step_count": steps,
            "message_count": messages,
            "checked_with": checked_with,
            "waiting": waiting,
            "held_until": held_until,
        },
        steps=[step_row(step, packer) for step in changed],
        messages=list(enumerate(message_cells(said, changed, packer), since.messages)),
        responses=[(index, each.status, dump(each.headers), packer.compress(each.body)) for index, each in responses],
        content=packer.content,
        findings={finding.key: finding for finding in run.findings} if findings is None else findings,
        whole=since.steps == 0,
        tools=packer.first_tools,
    )


def write(connection: sqlite3.Connection, batch: Batch) -> None:
    """Call inside a transaction."""
    header = batch.header
    (number,) = connection.execute(
        f"INSERT INTO run_rows ({', '.join(header)}, sort_at) VALUES ({_slots(len(header) + 1)}) "
        f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in header)} RETURNING number",
        (*header.values(), header["started_at"] or time.time()),
    ).fetchone()
    if batch.whole:
        clear(connection, number)
        connection.execute(
            """UPDATE run_rows AS r SET tools = :tools, compared = 0, drifted_from = (
                SELECT iif(earlier.tools != :tools, earlier.id, NULL) FROM run_rows earlier
                WHERE earlier.name = r.name AND earlier.number < r.number AND earlier.side = r.side
                    AND (earlier.parent IS NULL) = (r.parent IS NULL)
                ORDER BY earlier.number DESC LIMIT 1
            ) WHERE number = :number""",
            {"tools": batch.tools, "number": number},
        )
    _write_steps(connection.cursor(), number, batch.steps)
    connection.executemany(_replace("message_rows", ("body",), number), batch.messages)
    connection.executemany(_replace("response_rows", ("status", "headers", "body"), number), batch.responses)
    connection.executemany("INSERT OR IGNORE INTO content VALUES (?, ?)", batch.content.items())
    connection.executemany("INSERT OR IGNORE INTO content_uses VALUES (?, ?)", [(number, k) for k in batch.content])
    if batch.findings or batch.whole:
        write_findings(connection, number, batch.findings)


def _write_steps(cursor: sqlite3.Cursor, number: int, rows: Rows) -> None:
    statements = {kind: _replace("step_rows", STEP_BY_KIND[kind], number) for kind in {row[1] for row in rows}}
    for row in rows:
        try:
            cursor.execute(statements[row[1]], row)
        except UnicodeEncodeError:
            cursor.execute(statements[row[1]], storable_row(row))


def _replace(table: str, columns: tuple[str, ...], number: int) -> str:
    """For rows that start with their place in the run with this number."""
    return f"REPLACE INTO {table} (place, {', '.join(columns)}) VALUES ({number << SHIFT} + {_slots(len(columns) + 1)})"


def clear(connection: sqlite3.Connection, number: int) -> None:
    """Remove a run's steps and findings. Its content stays until the run is deleted."""
    for table in ("step_rows", "message_rows", "response_rows"):
        first = number << SHIFT
        connection.execute(f"DELETE FROM {table} WHERE place BETWEEN ? AND ?", (first, first + LAST_PLACE))
    connection.execute("DELETE FROM finding_rows WHERE run = ?", (number,))
    # A contentless index cannot forget one row's words, so all of it goes. The next search builds it again.
    if connection.execute("DELETE FROM search_progress WHERE run = ?", (number,)).rowcount:
        connection.execute("INSERT INTO search_words (search_words) VALUES ('delete-all')")
        connection.execute("DELETE FROM search_progress")


def write_findings(connection: sqlite3.Connection, number: int, findings: Mapping[str, Finding | None]) -> None:
    for key, finding in findings.items():
        if finding is None:
            connection.execute("DELETE FROM finding_rows WHERE run = ? AND key = ?", (number, storable(key)))
            continue
        connection.execute(
            f"REPLACE INTO finding_rows (run, key, {', '.join(FINDING)}) VALUES ({_slots(len(FINDING) + 2)})",
            (number, storable(key), *finding_row(finding)),
        )
        if finding.dismissed:
            connection.execute("INSERT OR IGNORE INTO dismissals VALUES (?, ?)", (number, storable(key)))
    count_findings(connection, number)


def count_findings(connection: sqlite3.Connection, number: int) -> None:
    connection.execute(
        """UPDATE run_rows SET (finding_count, fault_count) = (
            SELECT count(*), count(nullif(severity, 'note')) FROM findings WHERE run_id = run_rows.id
        ) WHERE number = ? AND checked_with IS NOT NULL""",
        (number,),
    )


def _slots(count: int) -> str:
    return ", ".join("?" * count)
