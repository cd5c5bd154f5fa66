from pathlib import Path

import click

from tracer.cli._options import db_option, json_option
from tracer.cli._output import print_json
from tracer.text import printable


@click.command("pending")
@json_option
@db_option
def command(as_json: bool, db: Path | None) -> None:
    """List the calls that wait for you.

    They are held by `tracer run` or `tracer proxy`, at a breakpoint or because the policy asks for approval.
    """
    from tracer.api.database import Database
    from tracer.guard.operator import Operator

    held = Operator(Database(db).path).pending()
    if as_json:
        print_json([each.model_dump() for each in held])
    elif not held:
        click.echo("No call is held.", err=True)
    else:
        click.echo("\n".join(f"{printable(each.id)}  {each.describe()}" for each in held))
