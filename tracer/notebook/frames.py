"""Typed pandas frames, filled by SQL."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from tracer.errors import TracerError
from tracer.notebook.extra import require
from tracer.store import RunFilter, Store

if TYPE_CHECKING:
    import pandas as pd

Parameters = Sequence[Any] | Mapping[str, Any]

VIEWS = ("runs", "turns", "calls", "decisions", "findings")

# A column that is not named here is text. Numbers and flags can be unknown, so their types are nullable.
_TYPES = {
    **dict.fromkeys(("turn", "step", "turns", "calls", "findings", "faults", "parallel"), "count"),
    **dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), "count"),
    **dict.fromkeys(("context_tokens", "result_tokens"), "count"),
    **dict.fromkeys(("cost_usd", "duration_ms", "first_byte_ms"), "amount"),
    **dict.fromkeys(("failed", "side"), "flag"),
    **dict.fromkeys(("started_at", "ended_at", "at"), "time"),
    "tags": "json",
}
_EXCEPTIONS = {("findings", "calls"): "json"}


def frame(store: Store, name: str, which: RunFilter | None = None) -> "pd.DataFrame":
    """One of the SQL views, for the runs chosen, in the order in which they were stored."""
    if name not in VIEWS:
        raise TracerError(f"There is no frame {name!r}. Choose from: {', '.join(VIEWS)}.")
    require("pandas", "A frame")
    import pandas as pd

    query, values = f"SELECT * FROM {name}", list[Any]()
    if which is not None and which != RunFilter():
        source, values = which.sql()
        query += f" WHERE {'id' if name == 'runs' else 'run_id'} IN (SELECT r.id {source})"
    cursor = store.connection.execute(query, values)
    names = [column[0] for column in cursor.description]
    cells = pd.DataFrame(cursor.fetchall(), columns=names, dtype=object)
    kinds = {column: _EXCEPTIONS.get((name, column)) or _TYPES.get(column, "text") for column in names}
    return pd.DataFrame({column: _typed(cells[column], kind) for column, kind in kinds.items()}, copy=False)


def _typed(cells: "pd.Series[Any]", kind: str) -> Any:
    """Arrow converts Python objects several times faster than pandas does."""
    import pandas as pd
    import pyarrow as pa

    if kind == "json":
        return cells.map(json.loads).astype(object)
    read_as, held_as, dtype = {
        "text": (pa.large_string(), pa.large_string(), pd.StringDtype("pyarrow")),
        "count": (pa.int64(), pa.int64(), pd.Int64Dtype()),
        "amount": (pa.float64(), pa.float64(), pd.Float64Dtype()),
        "flag": (pa.int64(), pa.bool_(), pd.BooleanDtype()),
        "time": (pa.string(), pa.timestamp("ms", "UTC"), None),
    }[kind]
    return pa.array(cells.to_numpy(), read_as).cast(held_as).to_pandas(types_mapper=lambda _: dtype)


def sql(store: Store, query: str, params: Parameters = ()) -> "pd.DataFrame":
    """The result of one statement, which cannot change anything."""
    require("pandas", "A frame")
    import pandas as pd

    try:
        with _read_only(store) as connection:
            cursor = connection.execute(query, params)
            names = [column[0] for column in cursor.description or ()]
            return pd.DataFrame(cursor.fetchall(), columns=names).convert_dtypes()
    except sqlite3.Error as error:
        raise TracerError(
            f"SQL: {str(error).rstrip('.')}. Queries can only read, from the views {', '.join(VIEWS)}."
        ) from error


@contextmanager
def _read_only(store: Store) -> Iterator[sqlite3.Connection]:
    """A connection of its own, so that nothing a statement does outlives it."""
    location = ":memory:" if store.path is None else f"{store.path.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(location, uri=True)) as connection:
        if store.path is None:
            store.connection.backup(connection)
        connection.execute("PRAGMA query_only = ON")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO would create files
        yield connection
