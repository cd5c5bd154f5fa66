"""Importing files and folders: finding the files, and sharing them among the cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tracer.errors import TracerError
from tracer.formats import UnknownFormatError, holds_many, read_families
from tracer.formats.claude_code import projects_folder
from tracer.formats.source import Source
from tracer.formats.storing import Imported, Storing
from tracer.model import Run
from tracer.parallel import cores, parallel_map
from tracer.rules import Settings
from tracer.store import Store

_LARGE = 2 * 2**20
"""Bytes of input that repay starting more processes."""
_GZIP_GAIN = 8
_READ, _BUILT = 0.2, 0.9
"""Where the progress bar stands when a long run's building begins and ends. Reading alone takes it to the first."""


@dataclass
class Report:
    runs: list[Imported] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    """Files in folders that are of no known kind."""


@dataclass(frozen=True)
class _Part:
    path: Path
    named: bool
    """The user named this file, and not just its folder."""
    weight: float
    share: tuple[int, int] = (0, 1)


def import_files(
    paths: Iterable[Path],
    db: Path,
    settings: Settings | None,
    on_progress: Callable[[float], object] = lambda done: None,
) -> Report:
    """Store and check every run in these files and folders. `on_progress` gets the fraction that is done.

    Without settings, each run is checked when it is first looked at.
    """
    total = Report()
    files = list({part.path: part for path in paths for part in _find(path, total.problems)}.values())
    weight = sum(part.weight for part in files) or 1
    jobs = list(_jobs(files, weight))
    _ = settings and settings.rules  # bad settings and a bad database fail once, before any work
    Store(db).close()
    done, process = 0.0, os.getpid()

    def advance(amount: float) -> None:
        if os.getpid() == process:
            on_progress((done + amount) / weight)

    work = partial(_import, db=db, settings=settings, advance=advance)
    for job, report in zip(jobs, parallel_map(work, jobs, large=len(jobs) > 1 and weight > _LARGE), strict=True):
        done += sum(part.weight for part in job)
        advance(0)
        for name, items in vars(report).items():
            getattr(total, name).extend(items)
    total.problems, total.warnings = list(dict.fromkeys(total.problems)), list(dict.fromkeys(total.warnings))
    return total


def _find(path: Path, problems: list[str]) -> Iterator[_Part]:
    if not path.is_dir():
        if path.is_file():
            yield _Part(path, True, _weight(path))
        else:
            problems.append(f"{path}: {'not a regular file' if path.exists() else 'no such file or folder'}")
        return
    for folder, folders, names in os.walk(path, onerror=lambda e: problems.append(f"{e.filename}: {e.strerror}")):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        for name in sorted(names):
            if not name.startswith(".") and (file := Path(folder, name)).is_file():
                yield _Part(file, False, _weight(file))


def _weight(path: Path) -> int:
    return path.stat().st_size * (_GZIP_GAIN if path.suffix == ".gz" else 1)


def _jobs(files: list[_Part], weight: float) -> Iterator[list[_Part]]:
    """Small files go together, and a file that would keep one core busy long after the others is split."""
    job: list[_Part] = []
    size = 0.0
    for part in files:
        if part.weight > max(_LARGE, weight / cores()) and holds_many(part.path):
            count = cores()
            yield from ([_Part(part.path, part.named, part.weight / count, (k, count))] for k in range(count))
            continue
        job.append(part)
        if (size := size + part.weight) > _LARGE / 2:
            yield job
            job, size = [], 0
    if job:
        yield job


def _import(job: list[_Part], db: Path, settings: Settings | None, advance: Callable[[float], None]) -> Report:
    report, done = Report(), 0.0
    with Storing(db, settings) as storing:
        for part in job:
            _import_part(part, storing, report, lambda fraction: advance(done + fraction * part.weight))  # noqa: B023
            done += part.weight
    report.runs = storing.imported
    return report


def _import_part(part: _Part, storing: Storing, report: Report, advance: Callable[[float], None]) -> None:
    """A file that yields runs while it is being read is as far along as the reading."""
    found = 0

    def follow(run: Run, fraction: float) -> None:
        storing.follow(run, fraction)
        if not found:
            advance(_READ + fraction * (_BUILT - _READ))

    source = Source(part.path, lambda fraction: advance(fraction if found else fraction * _READ), follow)
    source.scratch = storing.folder
    before = len(report.problems)
    try:
        for family in read_families(source, report.problems, part.share):
            found += len(family)
            storing.add(family, advance)
    except UnknownFormatError as error:
        if part.named:
            report.problems.append(str(error))
        else:
            report.skipped.append(part.path)
        return
    if part.named and not found and part.share[0] == 0 and len(report.problems) == before:
        source.warn("it holds no call to a model")
    report.warnings += source.warnings


def claude_code_folder() -> Path:
    folder = projects_folder()
    if not folder.is_dir():
        raise TracerError(f"There are no Claude Code transcripts in {folder}. Set CLAUDE_CONFIG_DIR, or give a path.")
    return folder
