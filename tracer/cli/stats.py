from pathlib import Path
from typing import Any

import click

from tracer.cli._options import db_option, filter_options, json_option
from tracer.cli._output import print_json


@click.command("stats")
@click.argument("run", required=False)
@click.option("--name", metavar="NAME", help="Only runs with this name.")
@filter_options
@json_option
@db_option
def command(run: str | None, as_json: bool, db: Path | None, **conditions: Any) -> None:
    """Add up tokens, cost, tool errors, latency and findings, over all runs or for one RUN."""
    from tracer.api.database import Database

    filtered = any(conditions.values())
    if run is not None and filtered:
        raise click.UsageError("Give either a RUN or filters.")
    database = Database(db)
    stats = database.stats(**conditions) if run is None else database.load(run).stats()
    if as_json:
        print_json(stats.as_json())
    elif stats.totals.runs:
        click.echo(repr(stats))
    else:
        click.echo("No run matches." if filtered else f"No runs in {database.path}. Try `tracer demo`.", err=True)
