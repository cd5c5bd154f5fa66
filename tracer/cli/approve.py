import json
from pathlib import Path

import click

from tracer.cli._guard import answer
from tracer.cli._options import db_option
from tracer.errors import TracerError


@click.command("approve")
@click.argument("held_id", metavar="[ID]", required=False)
@click.option("--arguments", metavar="JSON", help="Let it run with these arguments in place of the model's.")
@click.option("--step", is_flag=True, help="Hold the next call too.")
@db_option
def command(held_id: str | None, arguments: str | None, step: bool, db: Path | None) -> None:
    """Let a held call through.

    ID is from `tracer pending`, and can be left out when only one call is held. You are asked for the secret that the
    proxy showed on its terminal.
    """
    try:
        edit = None if arguments is None else json.loads(arguments)
    except (ValueError, RecursionError) as error:
        raise TracerError(f"--arguments is not JSON: {error}") from error
    if arguments is not None and not isinstance(edit, dict):
        raise TracerError("--arguments must be a JSON object.")
    answer(db, held_id, "step" if step else "continue", edit)
