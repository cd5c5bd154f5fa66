"""Options that several commands share."""

from pathlib import Path

import click

db_option = click.option(
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The database. Default: TRACER_DB, else a file in your data directory.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
upstream_option = click.option(
    "--upstream", metavar="URL", help="Where Anthropic requests go. Default: ANTHROPIC_BASE_URL, else Anthropic."
)

PROGRAM_SETTINGS = {"allow_interspersed_args": False}
"""For a command whose first argument starts the user's program, so that the program's options stay its own."""
