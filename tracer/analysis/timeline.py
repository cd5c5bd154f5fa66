"""How a run's steps line up as rows: their glyphs and labels, and retry loops folded into one."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from tracer.analysis.detail_text import Section, Writer
from tracer.model import Call, Finding, Row, Run
from tracer.text import one_line

SEVERITY_GLYPHS = {"error": "●", "warning": "▲", "note": "○"}
STATUS_GLYPHS = {"running": "▶", "complete": "✓", "incomplete": "◐", "failed": "✗"}
FOLD_GLYPH = "↻"
LEGEND = {
    "≡ »": "Prompt and tools, message",
    "◆ → ←": "Turn, call, result",
    "┌ └": "Calls made in parallel",
    "✗ ↻": "Failure, folded retry loop",
    "✓ ⊘ ? ±": "Allow, deny, ask, modify",
    "● ▲ ○": "Error, warning, note",
    "▶ ◐": "Running, incomplete",
}
_GLYPHS = {"setup": "≡", "message": "»", "attempt": "✗", "turn": "◆", "call": "→", "result": "←", "notice": "!"}
_VERDICT_GLYPHS = {"allow": "✓", "deny": "⊘", "ask": "?", "modify": "±"}
_ATTEMPTS_SHOWN = 50
_STEPS_IN_AN_ATTEMPT = 5


def glyph(row: Row) -> str:
    if row.kind == "decision":
        return _VERDICT_GLYPHS[str(row.label)]
    return "✗" if row.failed and row.kind == "result" else _GLYPHS[row.kind]


def label(row: Row) -> str:
    """The printable word that leads the row. For a result, it is the tool's name."""
    if row.kind == "turn":
        return f"turn {row.turn}"
    if row.kind == "attempt":
        return "request failed"
    return one_line(row.label or row.kind, 60)


def depth(row: Row) -> int:
    """What a turn causes is indented below it."""
    return int(row.kind in ("call", "result", "decision"))


def by_step(findings: Iterable[Finding]) -> dict[int, list[Finding]]:
    """Each step's findings, the worst first."""
    found: dict[int, list[Finding]] = {}
    for finding in sorted(findings, key=lambda each: (not each.is_fault, each.severity)):
        found.setdefault(finding.step, []).append(finding)
    return found


class Fold(NamedTuple):
    """A retry loop, from its first call to its last. The last call's result stays in view below it."""

    first: int
    last: int
    finding: Finding

    @property
    def is_loose(self) -> bool:
        """So much else happened between the attempts that folding them would hide the run."""
        return self.last - self.first > _STEPS_IN_AN_ATTEMPT * (len(self.finding.calls) - 1)


def folds(findings: Iterable[Finding]) -> list[Fold]:
    """In order. Of loops that overlap, only the first folds."""
    spans = []
    for finding in findings:
        if finding.rule == "retry-loop":
            steps = [finding.step, *(each.step for each in finding.evidence if each.step is not None)]
            spans.append(Fold(min(steps), max(steps), finding))
    kept: list[Fold] = []
    for fold in sorted(spans, key=lambda fold: fold.first):
        if fold.last > fold.first and (not kept or fold.first > kept[-1].last):
            kept.append(fold)
    return kept


class Outline:
    """Maps steps to the lines of a timeline whose folds are shut, apart from those that start at `opened`."""

    def __init__(self, length: int, loops: Iterable[Fold], opened: Collection[int] = ()) -> None:
        self._folds = [fold for fold in loops if fold.last < length]
        self._shut = [fold for fold in self._folds if fold.first not in opened]
        self._hidden = [0, *accumulate(fold.last - fold.first for fold in self._shut)]
        self._lines = [fold.first - hidden for fold, hidden in zip(self._shut, self._hidden, strict=False)]
        self.length = length - self._hidden[-1]

    def step_at(self, line: int) -> int:
        return line + self._hidden[bisect_left(self._lines, line)]

    def line_of(self, step: int) -> int:
        if fold := self.shut_fold(step):
            step = fold.first
        return step - self._hidden[bisect_left(self._shut, step, key=lambda fold: fold.first)]

    def fold(self, step: int) -> Fold | None:
        return _around(self._folds, step)

    def shut_fold(self, step: int) -> Fold | None:
        return _around(self._shut, step)


def _around(loops: list[Fold], step: int) -> Fold | None:
    place = bisect_right(loops, step, key=lambda fold: fold.first)
    return loops[place - 1] if place and step <= loops[place - 1].last else None


def attempts_section(run: Run, fold: Fold) -> Section:
    """Each attempt of a loop, with what differed from the one before."""
    ids, calls, place = set(fold.finding.calls), list[Call](), fold.first
    while len(calls) < _ATTEMPTS_SHOWN:
        found = run.steps.seek(place, kinds=("call",))
        if found is None or found > fold.last:
            break
        step, place = run.steps[found], found + 1
        if isinstance(step, Call) and step.id in ids:
            calls.append(step)
    writer = Writer()
    outcomes = [_outcome(run, call) for call in calls]
    for count, call in enumerate(calls):
        before = calls[count - 1] if count else None
        writer.line(f"{count + 1}. ", "quiet").add(f"step {call.index}", "source", call.index).add("  ")
        if before is None or before.name != call.name:
            writer.add(call.name, "key").add(f" {call.summary()}")
        else:
            _differences(writer, before.arguments, call.arguments)
        if count and outcomes[count] == outcomes[count - 1]:
            writer.add(", same result", "quiet")
        else:
            writer.line(f"   {outcomes[count]}", "quiet")
    if len(calls) == _ATTEMPTS_SHOWN < len(fold.finding.calls):
        writer.line(f"and {len(fold.finding.calls) - len(calls):,} more", "quiet")
    return writer.section("What differed between attempts")


def _outcome(run: Run, call: Call) -> str:
    if call.result_step is None:
        return "no result"
    (row,) = run.steps.rows(call.result_step, call.result_step + 1)
    return f"{glyph(row)} {row.summary}"


def _differences(writer: Writer, old: Any, new: Any) -> None:
    if old == new:
        writer.add("same arguments", "quiet")
        return
    old, new = (each if isinstance(each, dict) else {"arguments": each} for each in (old, new))
    changed = [name for name in {**old, **new} if (name in old, old.get(name)) != (name in new, new.get(name))]
    for count, name in enumerate(changed):
        was, now = (
            one_line(json.dumps(e[name], ensure_ascii=False), 60) if name in e else "(none)" for e in (old, new)
        )
        writer.add(", " if count else "").add(name, "key").add(" ").add(was, "removed").add(" → ").add(now, "added")
