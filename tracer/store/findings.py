"""The findings of many runs, in one query."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby

from tracer.model import Finding
from tracer.store.listing import RunFilter
from tracer.store.rows import FINDING, finding_of


def findings_by_run(connection: sqlite3.Connection, which: RunFilter) -> Iterator[tuple[str, str, list[Finding]]]:
    """Each chosen run's id, name and findings (as in `run.findings`), the oldest run first."""
    source, values = which.sql()
    rows = connection.execute(
        f"""SELECT c.id, c.name, {", ".join(f"f.{name}" for name in FINDING)}, d.key IS NOT NULL
        FROM (SELECT r.number, r.id, r.name, r.sort_at, r.step_count {source}) c
        LEFT JOIN finding_rows f ON f.run = c.number AND f.step < c.step_count
        LEFT JOIN dismissals d ON d.run = f.run AND d.key = f.key
        ORDER BY c.sort_at, c.number, f.step, f.rule, f.key""",
        values,
    )
    for (run_id, name), own in groupby(rows, lambda row: row[:2]):
        yield run_id, name, [finding_of(row[2:]) for row in own if row[2] is not None]
