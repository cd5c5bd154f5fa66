from pathlib import Path

import click

from tracer.cli._options import db_option
from tracer.errors import TracerError
from tracer.text import one_line, plural


@click.command("dismiss")
@click.argument("reference", metavar="RUN")
@click.argument("numbers", metavar="[N]...", type=int, nargs=-1)
@click.option("--undo", is_flag=True, help="Bring dismissed findings back.")
@db_option
def command(reference: str, numbers: tuple[int, ...], undo: bool, db: Path | None) -> None:
    """Dismiss findings of a stored run, so that they no longer fail `check`.

    N is a finding's number, as `tracer check` prints it. Without N, lists the run's findings, dismissed ones too.
    """
    from tracer.api.database import Database

    if numbers and Path(reference).is_file():
        raise TracerError(f"Only a stored run can keep a dismissal. Run `tracer import {reference}` first.")
    with Database(db) as database:
        run = database.load(reference)
        for number in numbers:
            if not 1 <= number <= len(run.findings):
                raise TracerError(f"There is no finding {number}: {run.id} has {plural(len(run.findings), 'finding')}.")
        for number in numbers:
            finding = run.findings[number - 1]
            finding.dismissed = not undo
            database.store.dismiss(run.id, finding.key, finding.dismissed)
    for number, finding in enumerate(run.findings, 1):
        if number in numbers or not numbers:
            state = "dismissed" if finding.dismissed else finding.severity
            click.echo(f"{number}. {state}[{one_line(finding.rule)}] turn {finding.turn}: {one_line(finding.message)}")
    if not run.findings:
        click.echo(f"Run {one_line(run.id)} has no findings.", err=True)
