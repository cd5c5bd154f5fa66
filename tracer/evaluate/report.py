"""The scores of one set of runs, and of several side by side."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, get_args

from tracer.errors import TracerError
from tracer.evaluate.cases import Case
from tracer.evaluate.offer import Offer, check_names
from tracer.evaluate.score import Kind, Score
from tracer.model import Json
from tracer.notebook.extra import require
from tracer.notebook.tables import Table, Tabular
from tracer.text import number, one_line, plural

if TYPE_CHECKING:
    import pandas as pd

_COUNTED = ("wrong_tool", "missed_tool", "unnecessary_call", "invalid_arguments", "no_answer")


@dataclass(repr=False)
class Evaluation(Tabular):
    label: str
    cases: list[Case]
    scores: list[Score]
    unmatched: int = 0
    """Runs in the set that answer no case."""
    offer: Offer = field(default_factory=Offer)

    @cached_property
    def by_case(self) -> dict[str, list[Score]]:
        found: dict[str, list[Score]] = {case.name: [] for case in self.cases}
        for score in self.scores:
            found[score.case].append(score)
        return found

    @property
    def untried(self) -> list[str]:
        """The cases that no run answers."""
        return [name for name, scores in self.by_case.items() if not scores]

    @property
    def pass_rate(self) -> float:
        """The mean over the cases of the share of tries that passed. A case without a run counts as failed."""
        return sum(_share(scores) for scores in self.by_case.values()) / len(self.cases)

    @property
    def passed(self) -> bool:
        return not self.untried and all(score.passed for score in self.scores)

    @property
    def counts(self) -> dict[str, int | None]:
        counts: dict[str, int | None] = {"tries": len(self.scores), "passed": sum(s.passed for s in self.scores)}
        counts |= {kind: sum(score.count(kind) for score in self.scores) for kind in get_args(Kind)}
        counts |= {name: sum(getattr(s, name) for s in self.scores) for name in ("errors", "recovered", "unchecked")}
        if counts["unchecked"] and not counts["invalid_arguments"] and all(map(_is_unchecked, self.scores)):
            counts["invalid_arguments"] = None
        return counts

    def frame(self) -> "pd.DataFrame":
        """One row per try."""
        require("pandas", "A frame")
        import pandas as pd

        columns = ["case", "run_id", "passed", "calls", *get_args(Kind), "errors", "recovered"]
        rows = [
            (
                s.case,
                next(iter(s.run_ids), None),
                s.passed,
                s.calls,
                *map(s.count, get_args(Kind)),
                s.errors,
                s.recovered,
            )
            for s in self.scores
        ]
        return pd.DataFrame(rows, columns=columns)

    def as_json(self) -> Json:
        tries = [{**asdict(score), "passed": score.passed} for score in self.scores]
        summary = {"label": self.label, "pass_rate": self.pass_rate, "counts": self.counts}
        return {**summary, "untried": self.untried, "unmatched": self.unmatched, "tries": tries}

    def tables(self) -> list[Table]:
        return Comparison([self]).tables()


@dataclass(repr=False)
class Comparison(Tabular):
    """Sets of runs scored on the same cases. The last is compared with the first."""

    sets: list[Evaluation]

    @property
    def better(self) -> list[str]:
        return [name for name, change in self._changes.items() if change > 0]

    @property
    def worse(self) -> list[str]:
        return [name for name, change in self._changes.items() if change < 0]

    def as_json(self) -> Json:
        return {"sets": [each.as_json() for each in self.sets], "better": self.better, "worse": self.worse}

    def tables(self) -> list[Table]:
        labels = [one_line(each.label, 30) for each in self.sets]
        verdicts = dict.fromkeys(self.better, "better") | dict.fromkeys(self.worse, "worse")
        cases = [
            [one_line(name, 60), *(_tally(each.by_case[name]) for each in self.sets), verdicts.get(name, "")]
            for name in self.sets[0].by_case
        ]
        columns = [_summary(each) for each in self.sets]
        return [
            Table("Cases", ["case", *labels, ""], cases),
            Table("Counts", ["", *labels], [[name, *(each[name] for each in columns)] for name in columns[0]]),
            *(
                Table(f"Problems in {label}", ["case", "problem", "times", "first in run", "step"], _problems(each))
                for label, each in zip(labels, self.sets, strict=True)
            ),
        ]

    def check_names(self) -> None:
        """Raises `TracerError` if a case that was tried names a tool that none of the sets had on offer."""
        tried = [case for case in self.sets[0].cases if any(each.by_case[case.name] for each in self.sets)]
        check_names(tried, [each.offer for each in self.sets])

    @cached_property
    def _changes(self) -> dict[str, float]:
        before, after = self.sets[0].by_case, self.sets[-1].by_case
        return {name: _share(after[name]) - _share(scores) for name, scores in before.items() if scores and after[name]}


def compare(*sets: Evaluation) -> Comparison:
    if not sets or any(each.cases != sets[0].cases for each in sets):
        raise TracerError("Only evaluations of the same cases can be compared.")
    return Comparison(list(sets))


def _share(scores: list[Score]) -> float:
    return sum(score.passed for score in scores) / len(scores) if scores else 0


def _is_unchecked(score: Score) -> bool:
    return score.unchecked == len(score.calls)


def _tally(scores: list[Score]) -> str:
    passed = sum(score.passed for score in scores)
    return f"{'✓' if passed == len(scores) else '✗'} {passed}/{len(scores)}" if scores else "✗ no run"


def _summary(evaluation: Evaluation) -> dict[str, str]:
    counts = evaluation.counts
    return {
        "pass rate": f"{evaluation.pass_rate:.0%}",
        "tries passed": f"{counts['passed']}/{counts['tries']}",
        **{kind.replace("_", " "): number(counts[kind]) for kind in _COUNTED},
        "errors recovered from": f"{counts['recovered']}/{counts['errors']}",
        "left out": plural(evaluation.unmatched, "run"),
    }


def _problems(evaluation: Evaluation) -> list[list[str]]:
    found = [(score.case, problem) for score in evaluation.scores for problem in score.problems]
    first = {(case, problem.text): problem for case, problem in reversed(found)}
    return [
        [
            one_line(case, 40),
            text,
            str(times),
            one_line(where.run_id or ""),
            "" if where.step is None else str(where.step),
        ]
        for (case, text), times in Counter((case, problem.text) for case, problem in found).items()
        for where in [first[case, text]]
    ]
