"""Parquet: the database's public views, and a table of all steps with their whole text."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tracer.formats import json_text
from tracer.model import Call, Decision, Exchanged, Message, Notice, Result, Row, Setup, Step, Usage
from tracer.store import Store
from tracer.text import storable

_ROWS_AT_ONCE = 20_000
_STEP_COLUMNS = (
    *("run_id", "run", "step", "turn", "kind", "label", "call", "failed", "context", "at", "duration_ms", "tokens"),
    *("model", *Usage.model_fields, "text"),
)
_COUNTS = ("turn", "step", "turns", "calls", "findings", "faults", "parallel", "tokens")
_TIME = pa.timestamp("ms", "UTC")


def write(store: Store, table: str, run_ids: list[str], file: BinaryIO) -> None:
    """One table, for these runs. Memory does not grow with the database."""
    rows: Iterator[tuple[Any, ...]]
    if table == "steps":
        names, rows = list(_STEP_COLUMNS), _steps(store, run_ids)
    else:
        key = "id" if table == "runs" else "run_id"
        sql = f"SELECT * FROM {table} WHERE {key} IN (SELECT value FROM json_each(?))"
        rows = store.connection.execute(sql, (json.dumps(run_ids),))
        names = [column[0] for column in rows.description]
    schema = pa.schema([(name, _type_of(table, name)) for name in names])
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            columns = [_column(cells, kind) for cells, kind in zip(zip(*chunk, strict=True), schema.types, strict=True)]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))


def _type_of(table: str, name: str) -> Any:
    if (table, name) == ("findings", "calls"):
        return pa.list_(pa.string())
    if name in _COUNTS or name.endswith("_tokens"):
        return pa.int64()
    if name.endswith(("_usd", "_ms")):
        return pa.float64()
    if name == "at" or name.endswith("_at"):
        return _TIME
    return pa.bool_() if name in ("failed", "side", "context") else pa.large_string()


def _column(cells: tuple[Any, ...], kind: Any) -> Any:
    if pa.types.is_list(kind):
        return pa.array([list(map(storable, json.loads(cell))) for cell in cells], kind)
    # SQLite has no type for flags or times.
    return pa.array(cells).cast(kind) if kind in (_TIME, pa.bool_()) else pa.array(cells, kind)


def _steps(store: Store, run_ids: list[str]) -> Iterator[tuple[Any, ...]]:
    no_usage = Usage()
    for run in map(store.load, run_ids):
        for step in run.steps:
            fields, row = vars(step), Row.of(step)
            call = step.id if isinstance(step, Call) else fields.get("call")
            at = None if step.at is None else round(step.at * 1000)
            label, call = row.label and storable(row.label), call and storable(call)
            yield (
                *(run.id, run.name, step.index, step.turn, step.kind, label, call, step.failed, step.context),
                *(at, row.duration_ms, step.tokens, fields.get("model")),
                *vars(fields.get("usage", no_usage)).values(),
                storable(_text(step)),
            )


def _text(step: Step) -> str:
    if isinstance(step, Call):
        return json_text.dumps(step.arguments, ensure_ascii=False)
    if isinstance(step, Setup):
        return step.system or ""
    if isinstance(step, Decision):
        return step.reason
    return vars(step).get("error") or (step.text if isinstance(step, Message | Result | Exchanged | Notice) else "")
