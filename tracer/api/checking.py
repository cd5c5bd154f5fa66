"""Checking many runs at once, from files or the database."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from tracer.api import run as api
from tracer.api.database import Database
from tracer.errors import TracerError
from tracer.model import Finding, Json, Run, Setup, Steps
from tracer.parallel import can_fork, cores, parallel_map, prefetched
from tracer.rules import Checker, Checks, Settings, check
from tracer.rules.checker import in_order
from tracer.store import RunFilter
from tracer.store.findings import findings_by_run

WhatIf = Callable[[Run], list[Finding]]
_LARGE_BYTES = 200_000
_LONG_RUN_BYTES = range(8 * 2**20, 256 * 2**20)
"""A file of one run that repays being read by two processes, and fits in memory twice."""
_MANY_RUNS = 100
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


class _Share(NamedTuple):
    families: list[list[Checked]]
    warnings: list[str]


def with_policy(path: Path) -> WhatIf:
    from tracer.guard.policy import Policy
    from tracer.guard.whatif import policy_findings

    return partial(policy_findings, policy=Policy.load(path))


def check_database(database: Database, which: RunFilter, what_if: WhatIf | None = None) -> list[Checked]:
    """Oldest first. Only runs that today's rules have not seen are read."""
    database.refresh(which)
    runs = [Checked(*each, extra=[]) for each in findings_by_run(database.store.connection, which)]
    if what_if is not None:
        database.close()
        extras = parallel_map(
            lambda run_id: what_if(api.Run.of(database.store.load(run_id), database.store)),
            [run.id for run in runs],
            large=len(runs) > _MANY_RUNS,
        )
        for run, extra in zip(runs, extras, strict=True):
            run.extra = extra
    return runs


def check_runs(database: Database, references: Sequence[str], what_if: WhatIf | None = None) -> list[Checked]:
    """Every run of each file, and each stored run with its sub-agents."""
    files = [each for each in dict.fromkeys(references) if os.path.isfile(each)]
    stored = {each: database.resolve(each) for each in references if each not in files}
    found = _check_files(database, files, what_if)
    _compare_tools((run for runs in found.values() for run in runs), database.settings)
    for reference, run_id in stored.items():
        found[reference] = [_summary(run, what_if) for run in database.family(run_id)]
    return list({(run.file, run.id): run for each in references for run in found[each]}.values())


def _summary(run: Run, what_if: WhatIf | None, file: str | None = None, family: Sequence[Run] = ()) -> Checked:
    extra = what_if(api.Run.of(run, file=family) if family else run) if what_if else []
    summary = Checked(run.id, run.name, run.findings, extra, file)
    if file and (setup := next((step for step in run.steps if isinstance(step, Setup)), None)) and setup.tools:
        tools = Setup(index=setup.index, turn=setup.turn, tools=setup.tools)
        summary.opening = Run(id=run.id, name=run.name, steps=Steps([tools]))
    return summary


def _check_files(database: Database, files: list[str], what_if: WhatIf | None) -> dict[str, list[Checked]]:
    """A file that would keep one core busy long after the others is shared among them, run by run."""
    if not files:
        return {}
    from tracer.formats import holds_many

    sizes = {file: os.path.getsize(file) for file in files}
    total = sum(sizes.values())
    counts = {
        file: cores() if size > max(_LARGE_BYTES, total / cores()) and holds_many(Path(file)) else 1
        for file, size in sizes.items()
    }
    jobs = [(file, (share, count)) for file, count in counts.items() for share in range(count)]
    _ = database.settings.rules  # imported once, before the workers start
    database.close()
    if len(jobs) == 1 and total in _LONG_RUN_BYTES and can_fork():
        shares = [_check_in_teams(database.settings, what_if, files[0])]
    else:
        large = len(jobs) > 1 and total > _LARGE_BYTES
        shares = list(parallel_map(lambda job: _check_share(database.checks, what_if, *job), jobs, large=large))
    for warning in dict.fromkeys(warning for share in shares for warning in share.warnings):
        logging.getLogger("tracer").warning("tracer: %s", warning)
    found, families = {}, (share.families for share in shares)
    for file, count in counts.items():
        found[file] = [run for row in zip_longest(*islice(families, count), fillvalue=[]) for run in chain(*row)]
        if not found[file]:
            raise TracerError(f"{file} holds no run.")
    return found


def _check_in_teams(settings: Settings, what_if: WhatIf | None, file: str) -> _Share:
    """One run cannot be shared, but the rules can. Those that stand on provenance are about half of the work."""
    from tracer.analysis.provenance import Provenance

    names = Checker(settings).users_of(Provenance)
    ours, theirs = ([rule for rule in settings.rules if (rule.name in names) == wanted] for wanted in (False, True))

    def their_share() -> Iterator[_Share]:
        yield _check_share(Checks(settings, theirs), None, file)

    with prefetched(their_share()) as ready:
        first, second = _check_share(Checks(settings, ours), what_if, file), next(ready)
    runs, others = (list(chain(*share.families)) for share in (first, second))
    if [run.id for run in runs] != [run.id for run in others]:  # a sub-agent was added between the two readings
        return _check_share(Checks(settings), what_if, file)
    for run, other in zip(runs, others, strict=True):
        run.findings = in_order([*run.findings, *other.findings])
    return first


def _check_share(checks: Checks, what_if: WhatIf | None, file: str, share: tuple[int, int] = (0, 1)) -> _Share:
    from tracer.formats import read_families
    from tracer.formats.source import Source

    source, problems = Source(Path(file), on_growth=lambda run, _: checks.advance(run)), list[str]()
    families = [
        [_summary(checks.renew(run), what_if, file, family) for run in family]
        for family in read_families(source, problems, share)
    ]
    if problems:
        raise TracerError(problems[0])
    return _Share(families, list(source.warnings))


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
