import shlex
from pathlib import Path

import click

from tracer.cli._options import db_option
from tracer.text import printable


@click.command("make-test")
@click.argument("reference", metavar="RUN")
@click.option("--finding", type=int, metavar="N", help="A regression test for this finding, numbered as in `check`.")
@click.option("--agent", metavar="MODULE:FUNCTION", help="The function to replay. It is called with a client.")
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="tests",
    show_default=True,
    help="Where the two files go.",
)
@click.option("--scrub", is_flag=True, help="Swap e-mail addresses and phone numbers for stand-ins.")
@click.option("--scrub-pattern", "patterns", metavar="REGEX", multiple=True, help="Scrub, and swap its matches too.")
@db_option
def command(
    reference: str,
    finding: int | None,
    agent: str | None,
    folder: Path,
    scrub: bool,
    patterns: tuple[str, ...],
    db: Path | None,
) -> None:
    """Write a run's trace file and a pytest file that replays it.

    With --finding, the recorded model makes the same mistake, and the test fails until your harness stops it.
    """
    from tracer.api.database import Database
    from tracer.model import main_run
    from tracer.replay.make_test import make_test

    scrub = scrub or bool(patterns)
    with Database(db) as database:
        runs = database.family(reference)
        main = main_run(runs)
        others = [run for run in runs if run is not main]
        written = make_test(main, folder, finding, agent, children=others, scrub=patterns if scrub else None)
    click.echo(f"{written.test}\n{written.trace}")
    seen = f", with {', '.join(written.personal_data)}" if written.personal_data else ""
    remedy = (
        "E-mail addresses and phone numbers are stand-ins. --scrub-pattern swaps more."
        if scrub
        else "--scrub swaps e-mail addresses and phone numbers; --scrub-pattern, whatever else."
    )
    chosen = [] if finding is None else [main.findings[finding - 1]]
    lines = [
        *(f"The test fails until your harness stops the {each.rule} at turn {each.turn}." for each in chosen),
        f"The trace holds the run's prompts, answers and tool results in full{seen}.",
        f"Any of it may be personal data, such as names and addresses: read it before you commit it.\n{remedy}",
        *written.warnings,
        f"Run it:  python -m pytest {shlex.quote(str(written.test))}",
    ]
    click.echo(printable("\n".join(lines)), err=True)
