"""Checking many runs at once, from files or the database."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tracer.api.database import Database
from tracer.errors import TracerError
from tracer.model import Finding, Json, Run, Setup, Steps
from tracer.parallel import parallel_map
from tracer.rules import Settings, check
from tracer.store import RunFilter

WhatIf = Callable[[Run], list[Finding]]
_LARGE_BYTES = 200_000
_DRIFT = "tool-drift"


@dataclass(slots=True)
class Checked:
    """What is left of a run once it has been checked."""

    id: str
    name: str
    findings: list[Finding]
    """As in `run.findings`, whose order gives each its number."""
    extra: list[Finding]
    """Those that belong to this check and not to the run, such as a policy's."""
    file: str | None = None
    opening: Run | None = None
    """For a run in a file: the run cut down to its first tools."""

    def shown(self) -> Iterator[tuple[int | None, Finding]]:
        yield from ((number, each) for number, each in enumerate(self.findings, 1) if not each.dismissed)
        yield from ((None, each) for each in self.extra)

    def as_json(self, number: int | None, finding: Finding) -> Json:
        fields = {name: each for name, each in vars(finding).items() if name != "dismissed"}
        evidence = [vars(each) for each in finding.evidence]
        return {"run": self.name, "run_id": self.id, **fields, "evidence": evidence, "number": number}


def check_database(database: Database, which: RunFilter, what_if: WhatIf | None = None) -> list[Checked]:
    """Oldest first. Only runs that today's rules have not seen are read."""
    database.refresh(which)
    rows = database.store.runs(which, descending=False)
    return [
        _summary(database.store.load(row["id"]), what_if)
        if what_if or row["findings"] != 0
        else Checked(row["id"], row["name"], [], [])
        for row in rows
    ]


def check_runs(database: Database, references: Sequence[str], what_if: WhatIf | None = None) -> list[Checked]:
    """Every run of each file, and each stored run with its sub-agents."""
    settings = database.settings
    files = [each for each in dict.fromkeys(references) if os.path.isfile(each)]
    stored = {each: database.resolve(each) for each in references if each not in files}
    database.close()
    large = len(files) > 1 and sum(map(os.path.getsize, files)) > _LARGE_BYTES
    found = dict(zip(files, parallel_map(partial(_check_file, database, what_if), files, large=large), strict=True))
    _compare_tools((run for runs in found.values() for run in runs), settings)
    for reference, run_id in stored.items():
        found[reference] = [_summary(database.load(each), what_if) for each in _family(database, run_id)]
    return list({(run.file, run.id): run for each in references for run in found[each]}.values())


def _family(database: Database, run_id: str) -> Iterator[str]:
    yield run_id
    for child in database.store.runs(RunFilter(parent=run_id), descending=False):
        yield from _family(database, child["id"])


def _summary(run: Run, what_if: WhatIf | None) -> Checked:
    return Checked(run.id, run.name, run.findings, what_if(run) if what_if else [])


def _check_file(database: Database, what_if: WhatIf | None, file: str) -> list[Checked]:
    from tracer.formats import read_runs

    summaries = []
    for run in read_runs(Path(file)):
        summary = _summary(database.checked(run), what_if)
        summary.file = file
        if (setup := next((step for step in run.steps if isinstance(step, Setup)), None)) and setup.tools:
            tools = Setup(index=setup.index, turn=setup.turn, tools=setup.tools)
            summary.opening = Run(id=run.id, name=run.name, steps=Steps([tools]))
        summaries.append(summary)
    if not summaries:
        raise TracerError(f"{file} holds no run.")
    return summaries


def _compare_tools(runs: Iterable[Checked], settings: Settings) -> None:
    """A file's run has no stored run before it, so it is compared with the last one given that has its name."""
    if all(rule.name != _DRIFT for rule in settings.rules):
        return
    only_drift = Settings(select=(_DRIFT,))
    latest: dict[str, Run] = {}
    for run in runs:
        if run.opening is not None:
            if run.name in latest:
                run.extra += check(run.opening, only_drift, latest[run.name])
            latest[run.name] = run.opening
