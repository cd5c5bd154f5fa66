from pathlib import Path
from typing import Any

import click

from tracer.cli._options import Moment, db_option, filter_options
from tracer.text import one_line, plural


@click.command("prune")
@click.option("--older-than", "before", type=Moment(), help="Runs that ended before then: 30d, or a date.")
@click.option("--keep", type=click.IntRange(0), help="Spare this many of the newest runs that match.")
@filter_options
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
@db_option
def command(keep: int | None, dry_run: bool, db: Path | None, **conditions: Any) -> None:
    """Delete many runs, by age, number or filter.

    Sub-agents' runs go with their parent. A run that is still running is spared.
    """
    from tracer.api.database import Database
    from tracer.store import RunFilter

    if keep is None and not any(conditions.values()):
        raise click.UsageError("Say which runs: --older-than 30d, --keep 100, or a filter such as --tag.")
    database = Database(db)
    # Only a filter by rule needs findings, and bringing those up to date can take long.
    rows = database.runs(**conditions) if conditions["rule"] else database.store.runs(RunFilter(**conditions))
    matching = [run for run in rows if database.store.step_count(run["parent"]) is None]
    doomed = [run for run in matching[keep or 0 :] if run["status"] != "running"]
    if dry_run:
        for run in doomed:
            click.echo(one_line(f"{run['id']} {run['name']}"))
        click.echo(f"Would delete {plural(len(doomed), 'run')}.", err=True)
    else:
        click.echo(f"Deleted {plural(database.store.delete([run['id'] for run in doomed]), 'run')}.", err=True)
