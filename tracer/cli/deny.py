from pathlib import Path

import click

from tracer.cli._guard import answer
from tracer.cli._options import db_option


@click.command("deny")
@click.argument("held_id", metavar="[ID]", required=False)
@click.option("--reason", default="", help="Why: it is recorded, and the agent is told.")
@click.option("--abort", is_flag=True, help="Also refuse every later request of this run.")
@db_option
def command(held_id: str | None, reason: str, abort: bool, db: Path | None) -> None:
    """Stop a held call.

    ID is from `tracer pending`, and can be left out when only one call is held. You are asked for the secret that the
    proxy showed on its terminal.
    """
    answer(db, held_id, "abort" if abort else "deny", reason=reason)
