"""The schema, as append-only migrations. The views are the public part; the tables are ours to change."""

import sqlite3
import sys

APPLICATION_ID = 0x74726163
VERSION = 1
"""The number of migrations."""

# A step's or message's row id is its run's number, shifted by this, plus its place in the run. So a run's
# rows lie together, and need no index.
SHIFT = 24
LAST_PLACE = (1 << SHIFT) - 1

NOT_FOR_SQLITE_UTILS: list[str] = []
"""Optional imports of sqlite-utils to skip. Only the command sets it: a user's process is not ours to change."""

_TABLES = """
CREATE TABLE run_rows (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, source TEXT NOT NULL,
    parent TEXT, parent_call TEXT, side INTEGER NOT NULL, forked_from TEXT, tags TEXT NOT NULL,
    status TEXT NOT NULL, model TEXT, started_at REAL, ended_at REAL,
    turn_count INTEGER NOT NULL, call_count INTEGER NOT NULL,
    input_tokens INTEGER, output_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER, cost_usd REAL,
    step_count INTEGER NOT NULL, message_count INTEGER NOT NULL,
    finding_count INTEGER, fault_count INTEGER,
    checked_with TEXT, -- the key of the rules and settings behind the stored findings
    tools TEXT, -- a digest of the first tool definitions
    drifted_from TEXT, -- the run before it under its name, if that had other tools
    compared INTEGER NOT NULL DEFAULT 0, -- the findings take that run into account
    waiting INTEGER NOT NULL, -- the last turn asks for another
    held_until REAL, -- the recorder's lease: it runs out if the recorder dies
    sort_at REAL NOT NULL -- the start, or for a run without one, when it was stored
);
CREATE INDEX run_rows_by_time ON run_rows (sort_at);
CREATE INDEX run_rows_by_name ON run_rows (name);
CREATE INDEX run_rows_by_parent ON run_rows (parent) WHERE parent IS NOT NULL;
CREATE TABLE step_rows (
    place INTEGER PRIMARY KEY,
    kind TEXT NOT NULL, turn INTEGER NOT NULL, label TEXT, failed INTEGER NOT NULL, context INTEGER NOT NULL,
    tokens INTEGER NOT NULL, duration_ms REAL, parallel INTEGER, at REAL,
    call TEXT, result_step INTEGER, model TEXT, stop_reason TEXT, request_id TEXT,
    call_count INTEGER, context_tokens INTEGER, first_byte_ms REAL,
    input_tokens INTEGER, output_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER, cost_usd REAL,
    summary TEXT NOT NULL, arguments TEXT,
    fields NOT NULL -- the rest of the step, as JSON that may refer to content, and is compressed if long
);
CREATE TABLE message_rows (
    place INTEGER PRIMARY KEY,
    body NOT NULL -- as `fields` above, or the index of the turn or result that it says
);
CREATE TABLE response_rows (
    place INTEGER PRIMARY KEY, status INTEGER NOT NULL, headers TEXT NOT NULL, body BLOB NOT NULL
);
CREATE TABLE content (key TEXT NOT NULL UNIQUE, body NOT NULL);
CREATE TABLE content_uses (run INTEGER NOT NULL, key TEXT NOT NULL, PRIMARY KEY (run, key)) WITHOUT ROWID;
CREATE TABLE finding_rows (
    run INTEGER NOT NULL, key TEXT NOT NULL,
    rule TEXT NOT NULL, severity TEXT NOT NULL, step INTEGER NOT NULL, turn INTEGER NOT NULL,
    value TEXT, message TEXT NOT NULL, fix TEXT NOT NULL, calls TEXT NOT NULL, evidence TEXT NOT NULL,
    PRIMARY KEY (run, key)
);
CREATE TABLE dismissals (run INTEGER NOT NULL, key TEXT NOT NULL, PRIMARY KEY (run, key)) WITHOUT ROWID;
CREATE TABLE write_rows (
    run_id TEXT NOT NULL, key TEXT NOT NULL,
    result TEXT, -- of a guarded loop's write: none yet means that the outcome is unknown
    PRIMARY KEY (run_id, key)
) WITHOUT ROWID;
CREATE VIRTUAL TABLE search_words USING fts5(text, content='', columnsize=0);
CREATE TABLE search_progress (run INTEGER PRIMARY KEY, steps INTEGER NOT NULL);
"""

# NOT INDEXED keeps SQLite from building an index on `kind` of its own, and scanning all of it for each run.
_STEPS_OF_RUN = f"""run_rows r JOIN step_rows s NOT INDEXED
    ON s.place BETWEEN r.number << {SHIFT} AND (r.number << {SHIFT}) + {LAST_PLACE}"""


def _time(column: str) -> str:
    return f"strftime('%Y-%m-%dT%H:%M:%fZ', {column}, 'unixepoch')"


def _decided(field: str) -> str:
    """Other steps' fields can be compressed, and SQLite may test a user's condition before the view's."""
    return f"iif(s.kind = 'decision', json_extract(s.fields, '$.{field}'), NULL)"


_VIEWS = f"""
CREATE VIEW runs AS SELECT
    id, name, parent,
    CASE WHEN waiting AND held_until > CAST(strftime('%s', 'now') AS REAL) THEN 'running' ELSE status END AS status,
    model, turn_count AS turns, call_count AS calls,
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd,
    {_time("started_at")} AS started_at, {_time("ended_at")} AS ended_at,
    finding_count AS findings, fault_count AS faults, tags, source, side, forked_from
FROM run_rows;
CREATE VIEW turns AS SELECT
    r.id AS run_id, r.name AS run, s.turn, s.place & {LAST_PLACE} AS step, s.model, s.stop_reason,
    s.call_count AS calls, s.input_tokens, s.output_tokens, s.cache_read_tokens, s.cache_write_tokens,
    s.context_tokens, s.cost_usd, {_time("s.at")} AS started_at, s.duration_ms, s.first_byte_ms, s.request_id, s.summary
FROM {_STEPS_OF_RUN} WHERE s.kind = 'turn';
CREATE VIEW calls AS SELECT
    r.id AS run_id, r.name AS run, s.turn, s.place & {LAST_PLACE} AS step, s.call AS id, s.label AS name,
    CASE WHEN unicode(s.arguments) = 26 THEN (SELECT body FROM content WHERE key = substr(s.arguments, 2))
        ELSE s.arguments END AS arguments,
    coalesce(answer.failed, nullif(s.failed, 0)) AS failed, answer.summary AS result_summary,
    answer.tokens AS result_tokens, {_time("s.at")} AS started_at, s.duration_ms, s.parallel
FROM {_STEPS_OF_RUN} LEFT JOIN step_rows answer ON answer.place = (r.number << {SHIFT}) + s.result_step
WHERE s.kind = 'call' AND NOT s.context;
CREATE VIEW decisions AS SELECT
    r.id AS run_id, r.name AS run, s.turn, s.place & {LAST_PLACE} AS step, s.call,
    {_decided("name")} AS tool, s.label AS verdict, {_decided("rule")} AS rule,
    {_decided("reason")} AS reason, {_decided("by")} AS "by", {_time("s.at")} AS at
FROM {_STEPS_OF_RUN} WHERE s.kind = 'decision';
CREATE VIEW findings AS SELECT
    r.id AS run_id, r.name AS run, f.rule, f.severity, f.turn, f.step, f.calls, f.value, f.message, f.fix
FROM run_rows r JOIN finding_rows f ON f.run = r.number
WHERE NOT EXISTS (SELECT 1 FROM dismissals d WHERE d.run = f.run AND d.key = f.key);
"""


def migrate(connection: sqlite3.Connection) -> None:
    """Call inside a transaction. sqlite-utils is imported here, since opening an up-to-date file should be quick."""
    hidden = [name for name in NOT_FOR_SQLITE_UTILS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        from sqlite_utils import Database, Migrations
    finally:
        for name in hidden:
            del sys.modules[name]

    migrations = Migrations("tracer")

    @migrations()
    def first_version(db: Database) -> None:
        for statement in (_TABLES + _VIEWS).split(";\n"):
            db.execute(statement)

    migrations.apply(Database(connection, execute_plugins=False))
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
