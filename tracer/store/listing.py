"""Choosing runs, without reading their steps."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tracer.errors import TracerError
from tracer.store.schema import LAST_PLACE, SHIFT
from tracer.text import storable

SORTS = {
    "time": "r.sort_at",
    "name": "r.name",
    "status": "v.status",
    "model": "r.model",
    "turns": "r.turn_count",
    "calls": "r.call_count",
    "cost": "r.cost_usd",
    "findings": "r.fault_count",
}


@dataclass(frozen=True)
class RunFilter:
    """Every condition given must hold. Times are seconds since the epoch."""

    id: str | None = None
    name: str | None = None
    text: str | None = None
    """Part of the name."""
    source: str | None = None
    parent: str | None = None
    side: bool | None = None
    since: float | None = None
    before: float | None = None
    status: str | None = None
    model: str | None = None
    """Part of the model's name."""
    rule: str | None = None
    tool: str | None = None
    min_cost: float | None = None
    tags: Mapping[str, str | None] = field(default_factory=dict)
    """A value of `None` asks only that the tag be there."""

    def sql(self) -> tuple[str, list[Any]]:
        """A FROM clause over `run_rows r` and `runs v` with its WHERE, and the parameters."""
        chosen = [(sql, getattr(self, name)) for name, sql in _CONDITIONS.items() if getattr(self, name) is not None]
        conditions, values = [sql for sql, _ in chosen], [value for _, value in chosen]
        for key, value in self.tags.items():
            conditions.append("EXISTS (SELECT 1 FROM json_each(r.tags) WHERE key = ? AND value = coalesce(?, value))")
            values += [key, value]
        where = " AND ".join(conditions) or "1"
        values = [storable(value) if isinstance(value, str) else value for value in values]
        return f"FROM run_rows r JOIN runs v ON v.id = r.id WHERE {where}", values


_CONDITIONS = {
    "id": "r.id = ?",
    "name": "r.name = ?",
    "text": "instr(lower(r.name), lower(?))",
    "source": "r.source = ?",
    "parent": "r.parent = ?",
    "side": "r.side = ?",
    "since": "r.sort_at >= ?",
    "before": "coalesce(r.ended_at, r.sort_at) < ?",
    "status": "v.status = ?",
    "model": "instr(lower(r.model), lower(?))",
    "rule": "EXISTS (SELECT 1 FROM findings f WHERE f.run_id = r.id AND f.rule = ?)",
    "tool": f"""EXISTS (SELECT 1 FROM step_rows WHERE kind = 'call' AND label = ?
        AND place BETWEEN r.number << {SHIFT} AND (r.number << {SHIFT}) + {LAST_PLACE})""",
    "min_cost": "r.cost_usd >= ?",
}


def list_runs(
    connection: sqlite3.Connection, which: RunFilter, sort: str, descending: bool, limit: int | None, offset: int
) -> list[dict[str, Any]]:
    source, values = which.sql()
    direction = "DESC" if descending else "ASC"
    cursor = connection.execute(
        f"SELECT v.* {source} ORDER BY {SORTS[sort]} {direction}, r.number {direction} LIMIT ? OFFSET ?",
        (*values, -1 if limit is None else limit, offset),
    )
    names = [column[0] for column in cursor.description]
    runs = [dict(zip(names, row, strict=True)) for row in cursor]
    for run in runs:
        run.update(tags=json.loads(run["tags"]), side=bool(run["side"]))
    return runs


def resolve(connection: sqlite3.Connection, reference: str) -> str | None:
    """The id that an id, a name, `last` or an id's prefix stands for, tried in that order."""
    reference = storable(reference)
    newest = "ORDER BY parent IS NULL DESC, number DESC LIMIT 1"
    for condition in ("id = ?", f"? = 'last' {newest}" if reference == "last" else f"name = ? {newest}"):
        if row := connection.execute(f"SELECT id FROM run_rows WHERE {condition}", (reference,)).fetchone():
            return str(row[0])
    sql = "SELECT id FROM run_rows WHERE id > ? AND id < ? || x'ff' LIMIT 5"
    matches = [row[0] for row in connection.execute(sql, (reference, reference))] if reference else []
    if len(matches) > 1:
        raise TracerError(f"{reference!r} starts several run ids ({', '.join(matches)}). Give more of it.")
    return matches[0] if matches else None
