import sys
from pathlib import Path

import click

from tracer.cli._options import db_option


@click.command("demo")
@db_option
def command(db: Path | None) -> None:
    """Record the sample agents and open them in the TUI.

    The agents, the SDK and the proxy are real; the model is scripted, so this needs no key or network. The runs
    replace those of an earlier demo. Without a terminal, prints the findings.
    """
    click.echo("Recording the sample agents against a scripted model…", err=True)
    from tracer.api.checking import check_database
    from tracer.api.database import Database
    from tracer.cli._findings import report, summary
    from tracer.demo.play import SOURCE, record_all
    from tracer.store import RunFilter

    with Database(db, create=True) as database:
        demos = RunFilter(source=SOURCE)
        database.store.delete([run["id"] for run in database.store.runs(demos)])
        record_all(database.path)
        if sys.stdin.isatty() and sys.stdout.isatty():
            from tracer_tui import view

            raise SystemExit(view(database))
        runs = check_database(database, demos)
    shown = [(run, number, finding) for run in runs for number, finding in run.shown()]
    click.echo("".join(f"{block}\n\n" for block in report(shown)), nl=False)
    click.echo(summary(runs, shown), err=True)
