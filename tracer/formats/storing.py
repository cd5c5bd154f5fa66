"""Putting imported runs into the database: only what is new, and in transactions too short to hold up a recorder."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from tracer.formats.dialogue import run_id
from tracer.model import Call, Finding, Request, Row, Run, Step, Usage
from tracer.parallel import meanwhile
from tracer.rules import Settings, recheck
from tracer.rules.checker import LONG_RUN
from tracer.store import Store
from tracer.store.writer import Batch, Progress, pack, write
from tracer.text import storable

STEPS_AT_ONCE = 2000
TOKENS_AT_ONCE = 2_000_000
_WRITING = 0.9
"""The part of the progress bar that is left to writing a run, as against waiting for its findings."""


class Imported(NamedTuple):
    id: str
    name: str
    parent: str | None
    state: Literal["new", "grown", "known"]
    faults: int | None


class Storing:
    """Use it as a context manager: small runs wait to share a transaction."""

    def __init__(self, db: Path, settings: Settings | None) -> None:
        """Without settings, each run is checked when it is first looked at."""
        self.imported: list[Imported] = []
        self._store, self._settings = Store(db), settings
        self._waiting: list[tuple[Run, Batch]] = []
        self._weight = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            while self._waiting and failure is None:
                self._flush()
        finally:
            self._store.close()

    def add(self, family: list[Run], on_progress: Callable[[float], object] = lambda fraction: None) -> None:
        ids: dict[str | None, str] = {}
        for run in family:
            given, run.parent = run.id, ids.get(run.parent, run.parent)
            self._add(run, on_progress)
            ids[given] = run.id

    def _add(self, run: Run, on_progress: Callable[[float], object]) -> None:
        # A different run that has the same id, such as the original of a scrubbed trace, is never overwritten.
        while (stored := self._stored(run.id)) is not None and (settled := _shared_steps(stored, run)) is None:
            run.id = run_id(run.id)
        if stored is not None and _extent(stored) >= _extent(run):
            self._note(stored, "known")
            return
        if stored is None and (weight := _weight(run.steps[:STEPS_AT_ONCE])) < 1:
            self._check(run)
            self._waiting.append((run, pack(run, self._settings.key if self._settings else None)))
            self._weight += weight
            if self._weight >= 1:
                self._flush()
        else:
            self._write_long(run, 0 if stored is None else settled or 0, on_progress)
            self._note(run, "new" if stored is None else "grown")

    def _check(self, run: Run) -> None:
        if self._settings is not None:
            recheck(run, self._settings, dismissed=self._store.dismissed(run.id))

    def _stored(self, identity: str) -> Run | None:
        return None if self._store.step_count(identity) is None else self._store.load(identity)

    def _note(self, run: Run, state: Literal["new", "grown", "known"]) -> None:
        faults = sum(finding.is_fault for finding in run.findings) if self._settings else None
        self.imported.append(Imported(run.id, run.name, run.parent, state, faults))

    def _flush(self) -> None:
        waiting, self._waiting, self._weight = self._waiting, [], 0
        overtaken = []
        with self._store.writing() as connection:
            for run, batch in waiting:
                if self._store.step_count(run.id) is None:
                    write(connection, batch)
                    self._note(run, "new")
                else:
                    overtaken.append(run)
        self.add(overtaken)

    def _write_long(self, run: Run, start: int, on_progress: Callable[[float], object]) -> None:
        if self._settings is None:
            self._write_slices(run, start, on_progress)
            return
        settings, dismissed = self._settings, self._store.dismissed(run.id)

        def checked() -> list[Finding]:
            recheck(run, settings, dismissed=dismissed)
            return run.findings

        with meanwhile(checked, large=len(run.steps) > LONG_RUN) as findings:
            self._write_slices(run, start, lambda fraction: on_progress(fraction * _WRITING))
            run.findings = findings()
        self._store.save_findings(run.id, len(run.steps), run.findings, settings.key)

    def _write_slices(self, run: Run, start: int, on_progress: Callable[[float], object]) -> None:
        """Each slice leaves a sound, shorter run, which a second import completes like any that has grown."""
        progress = Progress(start, _messages_needed(run.steps[:start]))
        taken = _count(run.steps[:start])
        # What follows a call can fill it in.
        revised = [step.index for step in run.steps[:start] if _is_answered_from(step, start)]
        for part in _slices(run, start):
            steps = run.steps[part.start : part.stop]
            taken += _count(steps)
            needed = max(progress.messages, _messages_needed(steps))
            so_far = run if part.stop == len(run.steps) else _first(run, part.stop, needed, taken)
            batch = pack(so_far, None, since=progress, revised=revised)
            self._store.write([batch])
            progress.advance(batch)
            revised = []
            on_progress(part.stop / len(run.steps))


def _shared_steps(stored: Run, run: Run) -> int | None:
    """How many steps need no writing, or `None` if neither run is the start of the other.

    The shorter one's last turn may differ: a transcript gets an answer's calls one by one.
    """
    shorter = min(stored.steps, run.steps, key=len)
    settled = shorter.seek(len(shorter) - 1, -1, kinds=("turn",)) or 0
    compared = settled if run.source == "claude-code" else len(shorter)
    for start in range(0, compared, STEPS_AT_ONCE):
        stop = min(compared, start + STEPS_AT_ONCE)
        if list(map(_gist, stored.steps.rows(start, stop))) != list(map(_gist, run.steps.rows(start, stop))):
            return None
    return settled


def _extent(run: Run) -> tuple[int, float, int]:
    return len(run.steps), run.ended_at or 0, run.usage.output_tokens or 0


def _gist(row: Row) -> tuple[str, str, str]:
    return row.kind, storable(row.label or ""), row.summary


def _is_answered_from(step: Step, start: int) -> bool:
    return isinstance(step, Call) and (step.result_step or 0) >= start


def _weight(steps: Sequence[Step]) -> float:
    """A transaction should hold about 1."""
    return len(steps) / STEPS_AT_ONCE + sum([step.tokens for step in steps]) / TOKENS_AT_ONCE


def _slices(run: Run, start: int) -> Iterator[range]:
    """Never between a turn and its calls."""
    first, tokens = start, 0
    for index, step in enumerate(run.steps[start:], start):
        if (index - first) / STEPS_AT_ONCE + tokens / TOKENS_AT_ONCE >= 1 and step.kind != "call":
            yield range(first, index)
            first, tokens = index, 0
        tokens += step.tokens
    yield range(first, len(run.steps))


def _messages_needed(steps: Sequence[Step]) -> int:
    requests: list[Request] = [fields["request"] for fields in map(vars, steps) if "request" in fields]
    return max([place + 1 for each in requests for place in each.history if type(place) is int], default=0)


def _count(steps: Sequence[Step]) -> Counter[str]:
    return Counter([step.kind for step in steps if not step.context])


def _first(run: Run, steps: int, messages: int, taken: Counter[str]) -> Run:
    cut = {"steps": run.steps[:steps], "messages": run.messages[:messages], "findings": [], "status": "incomplete"}
    return run.model_copy(update={**cut, "turn_count": taken["turn"], "call_count": taken["call"], "usage": Usage()})
