"""Choosing a set of runs, and finding the case that each one answers."""

import os
from collections.abc import Iterable, Iterator

from tracer.api.database import Database, PathLike
from tracer.errors import TracerError
from tracer.evaluate.cases import Case, Cases, cases_of, words
from tracer.evaluate.report import Evaluation, compare
from tracer.evaluate.score import score
from tracer.model import Message, Run, blocks_of
from tracer.store import RunFilter

CASE_TAG = "case"
TRY_TAG = "eval-try"
"""The runs that share it came from one start of the program."""


def evaluate(
    cases: Cases,
    runs: PathLike | Iterable[Run] | None = None,
    *,
    label: str | None = None,
    db: PathLike | None = None,
    check_names: bool = True,
) -> Evaluation:
    """Score recorded runs: those given, or those with a name, a `key=value` tag or in a file, or else all."""
    chosen = cases_of(cases)
    with Database(db) as database:
        if runs is None or isinstance(runs, str | os.PathLike):
            selector = None if runs is None else os.fspath(runs)
            runs, label = _select(database, selector), label or selector or "all runs"
        evaluation = _evaluate(chosen, runs, label or "runs")
    if check_names:
        compare(evaluation).check_names()
    return evaluation


def _select(database: Database, selector: str | None) -> Iterator[Run]:
    if selector is not None and os.path.isfile(selector):
        yield from database.load_all(selector)
        return
    store = database.store
    rows = store.runs(RunFilter(name=selector), descending=False)
    if not rows and selector is not None and "=" in selector:
        key, _, value = selector.partition("=")
        rows = store.runs(RunFilter(tags={key: value}), descending=False)
    if not rows:
        wanted = "There are no runs" if selector is None else f"{selector!r} is no file, and no run's name or tag"
        raise TracerError(f"{wanted} in {database.path}. See `tracer ls`.")
    ids = [row["id"] for row in rows]
    known = set(ids)
    for run_id in ids:  # grows as it goes: a sub-agent has a name and tags of its own
        yield store.load(run_id)
        children = [] if selector is None else store.runs(RunFilter(parent=run_id), descending=False)
        ids += (new := [child["id"] for child in children if child["id"] not in known])
        known.update(new)


def _evaluate(cases: list[Case], runs: Iterable[Run], label: str) -> Evaluation:
    by_name = {case.name: case for case in cases}
    by_request: dict[str, list[Case]] = {}
    for case in cases:
        by_request.setdefault(words(case.request), []).append(case)
    tries: dict[tuple[str, str], list[Run]] = {}
    children: dict[str, list[Run]] = {}
    unmatched = 0
    for run in runs:
        if run.parent is not None:
            children.setdefault(run.parent, []).append(run)
            continue
        tagged = by_name.get(run.tags.get(CASE_TAG, ""))
        matches = [tagged] if tagged else next((by_request[text] for text in _openings(run) if text in by_request), [])
        unmatched += not matches
        for case in matches:
            tries.setdefault((case.name, run.tags.get(TRY_TAG, run.id)), []).append(run)
    # Each try is let go once it is scored, with the steps that scoring read.
    evaluation = Evaluation(label, cases, [], unmatched)
    for key in list(tries):
        family = _with_descendants(tries.pop(key), children)
        evaluation.scores.append(score(by_name[key[0]], family))
        evaluation.offer.add(family)
    return evaluation


def _with_descendants(runs: list[Run], children: dict[str, list[Run]]) -> list[Run]:
    for run in runs:  # grows as it goes
        runs += children.get(run.id, ())
    return runs


def _openings(run: Run) -> list[str]:
    """The first user message, whole and block by block: clients put their own notes beside the user's words."""
    index = run.steps.seek(0, kinds=["message"])
    while index is not None:
        message = run.steps[index]
        if isinstance(message, Message) and message.role == "user":
            return [words(message.text), *(words(str(block.get("text", ""))) for block in blocks_of(message.content))]
        index = run.steps.seek(index + 1, kinds=["message"])
    return []
