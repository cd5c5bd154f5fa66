"""Two runs side by side: where they first part, and what changed."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from rapidfuzz.distance import Indel

from tracer.analysis.diff_text import ABSENT, first_difference, short_diff
from tracer.model import Attempt, Call, Decision, Finding, Json, Message, Result, Row, Run, Setup, Step, Turn
from tracer.text import dollars, number, one_line

State = Literal["same", "changed", "removed", "added"]
MARKS: dict[State, str] = {"same": " ", "changed": "~", "removed": "-", "added": "+"}


@dataclass(frozen=True, slots=True)
class Pair:
    """One aligned row. `removed` is a step only in A, `added` one only in B. Steps are read when they are asked for."""

    runs: tuple[Run, Run] = field(repr=False)
    index_a: int | None
    index_b: int | None
    state: State

    @property
    def a(self) -> Step | None:
        return None if self.index_a is None else self.runs[0].steps[self.index_a]

    @property
    def b(self) -> Step | None:
        return None if self.index_b is None else self.runs[1].steps[self.index_b]

    @property
    def step(self) -> Step:
        """Whichever side is there, A first."""
        step = self.a or self.b
        assert step is not None
        return step

    def lines(self) -> list[str]:
        """A short diff of the two steps."""
        old, new = (ABSENT if step is None else _substance(step) for step in (self.a, self.b))
        return short_diff(old, new)


@dataclass(frozen=True)
class Change:
    """`topic` is one of prompt, tools, model, calls, findings, status, turns, tokens and cost."""

    topic: str
    text: str
    lines: list[str] = field(default_factory=list)


@dataclass
class Diff:
    """All text in it is printable."""

    a: Run
    b: Run
    rows: list[Pair]
    changes: list[Change]

    @cached_property
    def first(self) -> int | None:
        """The row at which the runs first part."""
        return next((place for place, row in enumerate(self.rows) if row.state != "same"), None)

    @property
    def departure(self) -> str:
        """Where the runs first part, as a sentence."""
        if self.first is None:
            return "The runs take the same steps."
        row = self.rows[self.first]
        how = {"changed": "differs", "removed": "is only in A", "added": "is only in B"}[row.state]
        return f"They first part at turn {row.step.turn}: the {_title(row.step)} {how}."

    def as_json(self) -> Json:
        rows = [{"state": row.state, "a": _step_json(row.a), "b": _step_json(row.b)} for row in self.rows]
        first = None
        if self.first is not None:
            row = self.rows[self.first]
            first = {"row": self.first, "turn": row.step.turn, "text": self.departure, "lines": row.lines()}
        runs = {side: {"id": run.id, "name": run.name} for side, run in (("a", self.a), ("b", self.b))}
        return {**runs, "first_departure": first, "changes": [asdict(each) for each in self.changes], "rows": rows}


def diff(a: Run, b: Run) -> Diff:
    """Call ids, times and usage do not count when steps are aligned."""
    left, right = _Outline(a), _Outline(b)
    rows = [Pair((a, b), *row) for row in _rows(left, right)]
    return Diff(a, b, rows, [*_setup_changes(left.setups, right.setups), *_outcome_changes(left, right)])


class _Outline:
    """What a comparison needs of a run, from one pass that keeps no step's text."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.titles: list[int] = []
        self.substances: list[int] = []
        self.setups: list[Setup] = []
        self.calls: Counter[str] = Counter()
        for step in run.steps:
            title = _title(step)
            self.titles.append(hash(title))
            self.substances.append(hash((title, _substance(step))))
            if isinstance(step, Setup):
                self.setups.append(step)
            elif isinstance(step, Call) and not step.context:
                self.calls[step.name] += 1


def _rows(a: _Outline, b: _Outline) -> Iterator[tuple[int | None, int | None, State]]:
    """Equal steps are the anchors; between them, steps of the same kind and tool pair up as changed."""
    for equal, left, right in _stretches(a.substances, range(len(a.titles)), b.substances, range(len(b.titles))):
        if equal:
            yield from ((x, y, "same") for x, y in zip(left, right, strict=True))
            continue
        for alike, gone, come in _stretches(a.titles, left, b.titles, right):
            if alike:
                yield from ((x, y, "changed") for x, y in zip(gone, come, strict=True))
            else:
                yield from ((index, None, "removed") for index in gone)
                yield from ((None, index, "added") for index in come)


def _stretches(keys_a: list[int], a: range, keys_b: list[int], b: range) -> Iterator[tuple[bool, range, range]]:
    """The places `a` and `b`, cut into stretches whose keys are equal, and those in between."""
    numbers: dict[int, int] = {}
    left, right = (
        [numbers.setdefault(keys[index], len(numbers)) for index in places]
        for keys, places in ((keys_a, a), (keys_b, b))
    )
    done_a = done_b = 0
    for block in Indel.editops(left, right).as_matching_blocks():
        if (done_a, done_b) != (block.a, block.b):
            yield False, a[done_a : block.a], b[done_b : block.b]
        done_a, done_b = block.a + block.size, block.b + block.size
        yield True, a[block.a : done_a], b[block.b : done_b]


def _title(step: Step) -> str:
    if isinstance(step, Call | Result):
        return one_line(f"{'call to' if isinstance(step, Call) else 'result of'} {step.name}")
    if isinstance(step, Message):
        return one_line(f"{step.role} message")
    return {"setup": "prompt or tool list", "turn": "model's answer", "attempt": "failed request"}.get(
        step.kind, step.kind
    )


def _substance(step: Step) -> str:
    if isinstance(step, Setup):
        tools = [_dump(tool.model_dump(exclude_none=True)) for tool in step.tools or ()]
        return "\n".join([step.system or "", *sorted(tools)])
    if isinstance(step, Call):
        return _dump(step.arguments)
    if isinstance(step, Result):
        return "(error)\n" * bool(step.is_error) + step.text
    if isinstance(step, Message | Turn):
        return step.text
    if isinstance(step, Attempt):
        return f"{step.failure} {step.status} {step.error_type}"
    return f"{step.verdict} {step.rule}: {step.reason}" if isinstance(step, Decision) else step.summary()


def _dump(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _step_json(step: Step | None) -> Json | None:
    if step is None:
        return None
    row = Row.of(step)
    return {"step": row.step, "turn": row.turn, "kind": row.kind, "label": row.label, "summary": row.summary}


def _setup_changes(*setups: list[Setup]) -> Iterator[Change]:
    prompts = ["\n".join(dict.fromkeys(setup.system or "" for setup in each)) for each in setups]
    if prompts[0] != prompts[1]:
        yield Change("prompt", "the system prompt changed", short_diff(prompts[0] or ABSENT, prompts[1] or ABSENT))
    known = [any(setup.tools is not None for setup in each) for each in setups]
    if known[0] != known[1]:
        yield Change("tools", f"unknown in {'B' if known[0] else 'A'}")
        return
    old, new = (
        {tool.name: tool.model_dump(exclude_none=True) for setup in each for tool in setup.tools or ()}
        for each in setups
    )
    for name in {**old, **new}:
        if name not in old or name not in new:
            yield Change("tools", one_line(f"{name} was {'removed' if name in old else 'added'}"))
        elif found := first_difference(old[name], new[name]):
            yield Change("tools", one_line(f"{name} changed at {found.path}"), short_diff(found.old, found.new))


def _outcome_changes(left: _Outline, right: _Outline) -> Iterator[Change]:
    a, b = left.run, right.run
    if a.model != b.model:
        yield Change("model", one_line(f"{a.model or 'unknown'} → {b.model or 'unknown'}"))
    old, new = left.calls, right.calls
    for name in old | new:
        if old[name] != new[name]:
            yield Change("calls", one_line(f"{name}: {old[name]} → {new[name]}"))
    for word, mine, theirs in (("gone", a, b), ("new", b, a)):
        for finding in _only_in(mine.findings, theirs.findings):
            yield Change("findings", one_line(f"{word}: {finding.rule} at turn {finding.turn}: {finding.message}", 200))
    if a.status != b.status:
        yield Change("status", f"{a.status} → {b.status}")
    yield from _figure("turns", "", a.turn_count, b.turn_count, number)
    for kind in ("input", "output", "cache_read", "cache_write"):
        counts = (getattr(run.usage, f"{kind}_tokens") for run in (a, b))
        yield from _figure("tokens", f"{kind.replace('_', ' ')}: ", next(counts), next(counts), number)
    yield from _figure("cost", "", a.usage.cost_usd, b.usage.cost_usd, dollars)


def _only_in(mine: list[Finding], theirs: list[Finding]) -> Iterator[Finding]:
    """A finding that only moved to another step is the same finding."""
    unpaired = Counter((finding.rule, finding.value) for finding in theirs)
    for finding in mine:
        unpaired[finding.rule, finding.value] -= 1
        if unpaired[finding.rule, finding.value] < 0:
            yield finding


def _figure(topic: str, label: str, old: Any, new: Any, show: Callable[[Any], str]) -> Iterator[Change]:
    if show(old) != show(new):
        share = f" ({(new - old) / old:+z.0%})" if old and new is not None else ""
        yield Change(topic, f"{label}{show(old)} → {show(new)}{share}")
