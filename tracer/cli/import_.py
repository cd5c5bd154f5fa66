from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.cli._options import db_option, json_option

if TYPE_CHECKING:
    from tracer.api.importing import Report

_MOST_LINES = 20


@click.command("import")
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--claude-code", is_flag=True, help="Import the transcripts that Claude Code keeps on this machine.")
@click.option("--no-check", is_flag=True, help="Leave each run to be checked when it is first looked at.")
@json_option
@db_option
def command(paths: tuple[Path, ...], claude_code: bool, no_check: bool, as_json: bool, db: Path | None) -> None:
    """Import and check files or folders.

    Reads trace files, conversations, Claude Code transcripts, vcrpy cassettes, OpenTelemetry traces and ATIF, and
    tells them apart by their content. Importing a file again adds only what is new in it.

    A bad file does not stop the others; the exit status is then 2.
    """
    from tracer.api.database import Database
    from tracer.api.importing import claude_code_folder, import_files
    from tracer.cli._output import print_json
    from tracer.cli._progress import progress_bar

    if not (paths or claude_code):
        raise click.UsageError("Give files or folders, or --claude-code.")
    database = Database(db)
    settings = None if no_check else database.settings
    with progress_bar("Importing") as on_progress:
        report = import_files(
            [*paths, *([claude_code_folder()] if claude_code else ())], database.path, settings, on_progress
        )
    if not paths:  # Claude Code keeps other files beside its transcripts
        report.skipped.clear()
    if as_json:
        print_json([run._asdict() for run in report.runs])
    _tell(report, db)
    if report.problems or (report.skipped and not report.runs):
        raise SystemExit(2)


def _tell(report: "Report", db: Path | None) -> None:
    import shlex
    from collections import Counter

    from tracer.text import plural, printable

    for lines in (report.warnings, report.problems):
        for line in lines[:_MOST_LINES]:
            click.echo(f"tracer: {printable(line)}", err=True)
        if len(lines) > _MOST_LINES:
            click.echo(f"tracer: and {len(lines) - _MOST_LINES:,} more", err=True)
    if report.skipped:
        names = ", ".join(path.name for path in report.skipped[:3]) + ", …" * (len(report.skipped) > 3)
        click.echo(f"Skipped {plural(len(report.skipped), 'file')} of no known kind: {printable(names)}", err=True)
    states = Counter[str](run.state for run in report.runs)
    others = {"grown": "had grown", "known": "already there"}
    counts = "".join(f", {states[state]:,} {words}" for state, words in others.items() if states[state])
    click.echo(f"Imported {plural(states['new'], 'new run')}{counts}.", err=True)
    if faulty := [run for run in report.runs if run.faults and run.state != "known"]:
        option = "" if db is None else f" --db {shlex.quote(str(db))}"
        view = f"tracer view {faulty[0].id}{option}" if len(faulty) == 1 else f"tracer view{option}"
        faults = plural(sum(run.faults or 0 for run in faulty), "fault")
        click.echo(f"Found {faults} in {plural(len(faulty), 'run')}. Look with: {view}", err=True)
