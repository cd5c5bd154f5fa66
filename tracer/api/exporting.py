"""Choosing the runs to export, and writing files without harming any."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tracer.api.database import Database
from tracer.errors import TracerError
from tracer.model import Run
from tracer.store import Store

TABLES = ("runs", "turns", "calls", "decisions", "findings", "steps")


def families(database: Database, reference: str | None) -> Iterator[list[Run]]:
    """A run with all its child runs, parents first; without a reference, every such family in the database."""
    if reference is not None:
        return iter([list(database.family(reference))])
    rows = database.runs()[::-1]
    ids = {row["id"] for row in rows}
    return (list(database.family(row["id"])) for row in rows if row["parent"] not in ids)


def write_tables(store: Store, table: str | None, output: Path | None, force: bool) -> None:
    """One table to a file or to stdout, or every table to a folder."""
    from tracer.formats import parquet

    files = {table: output} if table or output is None else {name: output / f"{name}.parquet" for name in TABLES}
    with contextlib.ExitStack() as stack:
        opened = {name: stack.enter_context(new_file(path, force)) for name, path in files.items()}
        store.connection.execute("BEGIN")  # every table from the same moment
        stack.callback(store.connection.rollback)
        run_ids = [run["id"] for run in store.runs(descending=False)]
        for name, file in opened.items():
            parquet.write(store, name or "steps", run_ids, file)


def store_of(runs: Iterable[Run]) -> Store:
    """A database in memory with just these runs."""
    from tracer.store.writer import pack

    store = Store(None)
    store.write([pack(run, "exported") for run in runs])
    return store


@contextlib.contextmanager
def new_file(path: Path | None, force: bool) -> Iterator[BinaryIO]:
    """Stdout without a path. The file appears whole or not at all, and only its owner can read it."""
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():  # a device or a pipe
            with path.open("wb") as device:
                yield device
            return
        if path.exists() and path.stat().st_size and not force:
            raise TracerError(f"{path} exists. Choose another name, or pass --force to replace it.")
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".tracer-")
        try:
            with open(handle, "wb") as file:
                yield file
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise TracerError(f"Cannot write {path}: {error.strerror or error}") from error
