import sys
from pathlib import Path

import click

from tracer.cli._options import db_option
from tracer.errors import TracerError


@click.command("view")
@click.argument("run", required=False)
@db_option
def command(run: str | None, db: Path | None) -> None:
    """Step through runs in the terminal.

    Opens RUN, or without one the list of runs, which updates as agents record. A file with many runs opens as a
    list, and nothing of it is stored. Press ? for the keys.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TracerError("The viewer needs a terminal. For plain text, use `tracer ls` and `tracer show RUN`.")
    from tracer_tui import view

    from tracer.api.database import Database

    sys.exit(view(Database(db), run))
