from pathlib import Path
from typing import Any

import click

from tracer.cli._options import db_option, filter_options, json_option
from tracer.cli._output import age, print_json
from tracer.text import dollars, number, one_line, plural, table

_SCREENFUL = 40


@click.command("ls")
@filter_options
@click.option(
    "-n", "--limit", type=click.IntRange(1), help=f"At most this many. Default: {_SCREENFUL}; with --json, all."
)
@json_option
@db_option
def command(limit: int | None, as_json: bool, db: Path | None, **conditions: Any) -> None:
    """List runs, newest first."""
    from tracer.api.database import Database
    from tracer.store import RunFilter

    database = Database(db)
    if as_json:
        return print_json(database.runs(limit=limit, **conditions))
    runs = database.runs(limit=limit or _SCREENFUL, side=False, **conditions)
    if not runs:
        filtered = any(conditions.values())
        advice = (
            "No run matches." if filtered else f"No runs in {database.path}. Try `tracer demo` or `tracer run -- CMD`."
        )
        return click.echo(advice, err=True)
    header = ("ID", "NAME", "STATUS", "TURNS", "CALLS", "COST", "FINDINGS", "STARTED")
    click.echo(table(header, [_cells(run) for run in runs], right=("TURNS", "CALLS", "COST")))
    if older := database.store.count(RunFilter(side=False, **conditions)) - len(runs):
        click.echo(f"… and {plural(older, 'older run')}. Use -n to list more.", err=True)
    return None


def _cells(run: dict[str, Any]) -> tuple[str, ...]:
    faults, findings = run["faults"], run["findings"]
    if findings is None:
        found = "unknown"
    else:
        counts = ((faults, "fault"), (findings - faults, "note"))
        found = ", ".join(plural(count, noun) for count, noun in counts if count) or "none"
    return (
        one_line(run["id"], 40),
        "↳ " * (run["parent"] is not None) + one_line(run["name"], 32),
        run["status"],
        number(run["turns"]),
        number(run["calls"]),
        dollars(run["cost_usd"]),
        found,
        age(run["started_at"]),
    )
