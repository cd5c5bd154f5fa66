"""Scoring one try at one case."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from tracer.evaluate.cases import Case
from tracer.model import Call, Run
from tracer.rules import Settings, check
from tracer.text import one_line

Kind = Literal["wrong_tool", "missed_tool", "unnecessary_call", "invalid_arguments", "no_recovery", "no_answer"]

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


def score(case: Case, runs: Sequence[Run]) -> Score:
    result = Score(case.name, [run.id for run in runs])
    missing = dict.fromkeys(case.expect or ())
    for run in runs:
        result.calls += [call.name for call in run.calls]
        result.unchecked += sum(call.tool is None or call.tool.input_schema is None for call in run.calls)
        result.problems += _choices(case, run, missing)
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
    first = runs[0].id if runs else None
    result.problems += [Problem("missed_tool", one_line(f"never called {name}"), first) for name in missing]
    return result


def _choices(case: Case, run: Run, missing: dict[str, None]) -> Iterator[Problem]:
    """A stray call is the wrong tool while an expected one is still owed, and unnecessary after that.

    Strikes the tools that were called off `missing`.
    """
    wanted = {*(case.expect or ()), *case.allow}
    known: dict[str, str] = {}
    for _, group in groupby(run.calls, key=lambda call: call.turn):
        calls = list(group)
        for call in calls:
            missing.pop(call.name, None)
        for call in calls:
            name, repeated = one_line(call.name, 64), _repeats(call, known)
            if call.name in case.forbid:
                yield Problem("wrong_tool", f"called {name}, which is forbidden", run.id, call.index)
            elif case.expect is None:
                continue
            elif call.name not in wanted and missing:
                yield Problem("wrong_tool", f"called {name} instead of {next(iter(missing))}", run.id, call.index)
            elif call.name not in wanted:
                yield Problem("unnecessary_call", f"called {name} without need", run.id, call.index)
            elif repeated:
                yield Problem("unnecessary_call", f"called {name} again for the same result", run.id, call.index)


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
