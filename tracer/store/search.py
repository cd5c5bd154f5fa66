"""Full-text search. The index holds words and no text, and catches up when a search needs it."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tracer.errors import TracerError
from tracer.model import Attempt, Call, Decision, Exchanged, Message, Notice, Result, Run, Setup, Step, text_of
from tracer.store.schema import LAST_PLACE, SHIFT
from tracer.store.store import Store
from tracer.text import one_line, storable

_WORD = re.compile(r"[^\W_]+")
# Scripts that are written without spaces: each character is indexed as a word.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
_TERM = re.compile(r'"([^"]*)"|(\S+)')
_BATCH = 2000
_NO_LIMIT = 2**62
Progress = Callable[[float], object]
"""Hears which fraction of the new steps has been indexed."""


class Hit(NamedTuple):
    run_id: str
    run: str
    step: int
    turn: int
    kind: str
    label: str | None
    snippet: str
    """One printable line around the match."""


def search(store: Store, query: str, limit: int | None = 50, on_progress: Progress = lambda _: None) -> list[Hit]:
    """Steps that hold every term, newest run first. A term is a word, the start of one, or a "quoted phrase"."""
    terms = _terms(query)
    if not terms:
        raise TracerError("Search for a word, a number or an ID: the index holds only letters and digits.")
    update_index(store, on_progress)
    expression = " ".join(f'"{" ".join(words)}"{"" if quoted else "*"}' for words, quoted in terms)
    rows = store.connection.execute(
        f"""SELECT r.id, r.name, s.place & {LAST_PLACE}, s.turn, s.kind, s.label FROM (
            SELECT rowid AS place FROM search_words(?) ORDER BY rowid >> {SHIFT} DESC, rowid LIMIT ?
        ) JOIN step_rows s USING (place) JOIN run_rows r ON r.number = s.place >> {SHIFT}
        ORDER BY r.number DESC, s.place""",
        (expression, min(limit or _NO_LIMIT, _NO_LIMIT)),
    ).fetchall()
    runs = {run_id: store.load(run_id) for run_id in {row[0] for row in rows}}
    wanted = pattern(query)
    return [Hit._make((*row, _snippet(words_of(runs[row[0]].steps[row[2]]), wanted))) for row in rows]


def pattern(query: str) -> re.Pattern[str]:
    """Matches where `search` found the query's terms."""
    return re.compile("|".join(r"[\W_]*".join(words) for words, _ in _terms(query)), re.IGNORECASE)


def find(run: Run, text: str) -> Iterator[int]:
    """The steps of one run that hold the text anywhere, whatever its case. Needs no index."""
    text = text.lower()
    return (step.index for step in run.steps if text in words_of(step).lower())


def words_of(step: Step) -> str:
    """All of a step that a search should find."""
    parts: list[str | None] = []
    if isinstance(step, Result | Message | Notice):
        return step.text
    if isinstance(step, Call):
        parts = [step.name, *_leaves(step.arguments), step.id, step.traceback]
    elif isinstance(step, Exchanged):
        parts = [text_of(step.content), step.thinking, step.request_id, vars(step).get("response_id")]
        parts += [step.error_type, step.error] if isinstance(step, Attempt) else []
    elif isinstance(step, Setup):
        parts = [step.system, *(f"{tool.name} {tool.description or ''}" for tool in step.tools or ())]
    elif isinstance(step, Decision):
        parts = [step.verdict, step.rule, step.reason, *step.evidence, *_leaves(step.arguments or [])]
    return "\n".join(filter(None, parts))


def update_index(store: Store, on_progress: Progress = lambda _: None) -> None:
    """Index the steps that are new. Short transactions, so that a recorder never waits long."""
    unindexed = "run_rows LEFT JOIN search_progress ON run = number WHERE step_count > coalesce(steps, 0)"
    (total,) = store.connection.execute(f"SELECT total(step_count - coalesce(steps, 0)) FROM {unindexed}").fetchone()
    behind = f"""SELECT id, number, coalesce(steps, 0), step_count
        FROM {unindexed} AND number >= ? ORDER BY number LIMIT {_BATCH}"""
    number = indexed = 0
    while store.connection.execute(behind, (number,)).fetchone():
        with store.writing() as connection:
            room, rows = _BATCH, list[tuple[int, str]]()
            for run_id, number, done, count in connection.execute(behind, (0,)).fetchall():
                steps = store.load(run_id).steps[done : min(count, done + room)]
                rows += [((number << SHIFT) + step.index, _indexed(words_of(step))) for step in steps]
                connection.execute("REPLACE INTO search_progress VALUES (?, ?)", (number, done + len(steps)))
                if (room := room - len(steps)) == 0:
                    break
            connection.executemany("INSERT INTO search_words (rowid, text) VALUES (?, ?)", rows)
        indexed += len(rows)
        on_progress(indexed / max(total, indexed, 1))


def _indexed(text: str) -> str:
    # In JSON that a tool returned, an escaped line break would stick to the word after it.
    text = text.replace("\\n", " ")
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", storable(text))


def _terms(query: str) -> list[tuple[list[str], bool]]:
    """Only letters and digits are kept, so nothing in a query is ever FTS5 syntax."""
    terms = [(_WORD.findall(_indexed(quoted or bare)), bool(quoted)) for quoted, bare in _TERM.findall(query)]
    return [term for term in terms if term[0]]


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield f"{name}={' '.join(_leaves(each))}"
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


def _snippet(text: str, wanted: re.Pattern[str]) -> str:
    match = wanted.search(text)
    start = max(0, match.start() - 24) if match else 0
    return ("…" if start else "") + one_line(text[start : start + 600], 160)
