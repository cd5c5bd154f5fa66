"""Scoring one try at one case."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from tracer.evaluate.cases import Case
from tracer.model import Call, Run, Turn
from tracer.rules import Settings, check
from tracer.text import one_line

Kind = Literal["wrong_tool", "missed_tool", "unnecessary_call", "invalid_arguments", "no_recovery", "no_answer"]

_PROVIDERS_CALLS = ("server_tool_use", "mcp_tool_use")
_ARGUMENTS_ONLY = Settings(select=("invalid-arguments",))


@dataclass(frozen=True)
class Problem:
    kind: Kind
    text: str
    run_id: str | None = None
    step: int | None = None


@dataclass
class Score:
    """One try: usually one run, or all the conversations that the program held for one request."""

    case: str
    run_ids: list[str]
    calls: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    errors: int = 0
    recovered: int = 0
    unchecked: int = 0
    """Calls whose tool has no known schema, so that their arguments cannot be judged."""

    @property
    def passed(self) -> bool:
        return not self.problems

    def count(self, kind: Kind) -> int:
        return sum(problem.kind == kind for problem in self.problems)


class _Use(NamedTuple):
    name: str
    turn: int
    step: int
    call: Call | None
    """`None` for a tool that the provider ran itself."""


def score(case: Case, family: Sequence[Run]) -> Score:
    """Sub-agents may choose their own tools, apart from the forbidden ones."""
    ids = {run.id for run in family}
    runs = [run for run in family if run.parent not in ids]
    result = Score(case.name, [run.id for run in runs])
    missing = dict.fromkeys(case.expect or ())
    for run in runs:
        uses = list(uses_in(run))
        result.calls += [use.name for use in uses]
        result.unchecked += sum(not (call and call.tool and call.tool.input_schema is not None) for *_, call in uses)
        result.problems += _choices(case, run, uses, missing)
        result.problems += [
            Problem("invalid_arguments", one_line(finding.message, 200), run.id, finding.step)
            for finding in check(run, _ARGUMENTS_ONLY)
        ]
        for call, recovered in _errors(case, run):
            result.errors += 1
            result.recovered += recovered
            if case.recover and not recovered:
                text = one_line(f"did not recover after {call.name} failed")
                result.problems.append(Problem("no_recovery", text, run.id, call.index))
        # Stopping at the first call is a fair way to test a choice of tool. Making no choice is not.
        if run.status == "failed" or (run.status != "complete" and not run.calls):
            result.problems.append(Problem("no_answer", f"the run is {run.status}", run.id))
    result.problems += [
        Problem("wrong_tool", f"a sub-agent called {one_line(use.name, 64)}, which is forbidden", run.id, use.step)
        for run in family
        if case.forbid and run.parent in ids
        for use in uses_in(run)
        if use.name in case.forbid
    ]
    first = runs[0].id if runs else None
    result.problems += [Problem("missed_tool", one_line(f"never called {name}"), first) for name in missing]
    return result


def uses_in(run: Run) -> Iterator[_Use]:
    """The provider's search among the tools is a way of choosing, and no choice."""
    for step in run.steps:
        if isinstance(step, Call) and not step.context:
            yield _Use(step.name, step.turn, step.index, step)
        elif isinstance(step, Turn) and not step.context:
            names = [str(block.get("name")) for block in step.content if block.get("type") in _PROVIDERS_CALLS]
            yield from (_Use(name, step.turn, step.index, None) for name in names if not name.startswith("tool_search"))


def _choices(case: Case, run: Run, uses: list[_Use], missing: dict[str, None]) -> Iterator[Problem]:
    """A stray call is the wrong tool while an expected one is still owed, and unnecessary after that.

    Strikes the tools that were called off `missing`.
    """
    wanted = {*(case.expect or ()), *case.allow}
    known: dict[str, str] = {}
    for _, group in groupby(uses, key=lambda use: use.turn):
        together = list(group)
        for use in together:
            missing.pop(use.name, None)
        for use in together:
            name, repeated = one_line(use.name, 64), use.call is not None and _repeats(use.call, known)
            if use.name in case.forbid:
                yield Problem("wrong_tool", f"called {name}, which is forbidden", run.id, use.step)
            elif case.expect is None:
                continue
            elif use.name not in wanted and missing:
                owed = one_line(next(iter(missing)), 64)
                yield Problem("wrong_tool", f"called {name} instead of {owed}", run.id, use.step)
            elif use.name not in wanted:
                yield Problem("unnecessary_call", f"called {name} without need", run.id, use.step)
            elif repeated:
                yield Problem("unnecessary_call", f"called {name} again for the same result", run.id, use.step)


def _repeats(call: Call, known: dict[str, str]) -> bool:
    if (result := call.result) is None or result.failed:
        return False
    key = json.dumps([call.name, call.arguments], sort_keys=True)
    earlier, known[key] = known.get(key), result.text
    return earlier == result.text


def _errors(case: Case, run: Run) -> Iterator[tuple[Call, bool]]:
    """Each failed call, and whether the same tool, or an expected one, succeeded in a later turn."""
    last_success = {call.name: call.turn for call in run.calls if call.result and not call.result.failed}
    expected = max((last_success.get(name, 0) for name in case.expect or ()), default=0)
    for call in run.calls:
        if call.failed or (call.result and call.result.failed):
            yield call, max(last_success.get(call.name, 0), expected) > call.turn
