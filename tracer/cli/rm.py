from pathlib import Path

import click

from tracer.cli._options import db_option
from tracer.text import plural


@click.command("rm")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@db_option
def command(runs: tuple[str, ...], db: Path | None) -> None:
    """Delete runs, with their sub-agents' runs.

    Their content is overwritten and the space given back. A name deletes only its newest run.
    """
    from tracer.api.database import Database

    database = Database(db)
    deleted = database.store.delete([database.resolve(run) for run in runs])
    click.echo(f"Deleted {plural(deleted, 'run')}.", err=True)
