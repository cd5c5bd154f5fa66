"""Finding, creating and opening the database file."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from tracer.errors import TracerError
from tracer.store.schema import APPLICATION_ID, VERSION, migrate


def default_path() -> Path:
    if chosen := os.environ.get("TRACER_DB"):
        return Path(chosen)
    from platformdirs import user_data_path

    return user_data_path("tracer", appauthor=False) / "tracer.db"


def is_busy(error: BaseException | None) -> bool:
    """Whether the error, or what caused it, only means that another writer has the lock."""
    while error is not None and not isinstance(error, sqlite3.Error):
        error = error.__cause__
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock first: a reader that turns writer fails at once instead of waiting its turn."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def connect(path: Path | None, patience: float) -> sqlite3.Connection:
    """`patience` is how many seconds to wait for a lock. Without a path, the database is in memory."""
    try:
        if path is not None:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(path or ":memory:", timeout=patience, check_same_thread=False)
        try:
            _prepare(connection, path, time.monotonic() + patience)
        except BaseException:
            connection.close()
            raise
    except (OSError, sqlite3.Error) as error:
        raise TracerError(f"Cannot open the database {path}: {error}") from error
    return connection


def _prepare(connection: sqlite3.Connection, path: Path | None, deadline: float) -> None:
    version, owner, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and owner != APPLICATION_ID:
        raise TracerError(f"{path} is another program's database. Choose a different file with --db.")
    if version > VERSION:
        raise TracerError(f"{path} has format {version}, and this tracer reads up to {VERSION}. Upgrade tracer.")
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = ON")
    while version < VERSION:
        try:
            _migrate(connection)
            return
        except sqlite3.OperationalError as error:
            # SQLite does not wait for the lock when two programs switch a new file to WAL at once.
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _migrate(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA page_size = 8192")  # half as many reads and writes, and less is left empty
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    connection.execute("PRAGMA journal_mode = WAL")
    with transaction(connection):
        migrate(connection)
