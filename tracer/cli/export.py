from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.cli._options import db_option

if TYPE_CHECKING:
    from tracer.model import Run

_FORMATS = ("trace", "messages", "html", "otlp", "parquet")
_TABLES = ("runs", "turns", "calls", "decisions", "findings", "steps")


@click.command("export")
@click.argument("run", required=False)
@click.option("--format", "kind", type=click.Choice(_FORMATS), help="Default: trace, unless FILE ends in another.")
@click.option("-o", "--output", metavar="FILE", type=click.Path(path_type=Path), help="Default: stdout.")
@click.option("--all", "everything", is_flag=True, help="Every run in the database, in place of RUN.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option("--scrub", is_flag=True, help="Swap e-mail addresses and phone numbers for consistent stand-ins.")
@click.option("--scrub-pattern", "patterns", metavar="REGEX", multiple=True, help="Swap this too. Implies --scrub.")
@click.option("--table", type=click.Choice(_TABLES), help="Parquet: write this table to FILE, not all to a folder.")
@click.option("--endpoint", metavar="URL", help="Send OTLP to a collector, such as http://localhost:4318.")
@click.option(
    "--headers", metavar="NAME=VALUE,...", envvar="TRACER_OTLP_HEADERS", show_envvar=True, help="For the collector."
)
@db_option
def command(
    run: str | None,
    kind: str | None,
    output: Path | None,
    everything: bool,
    force: bool,
    scrub: bool,
    patterns: tuple[str, ...],
    table: str | None,
    endpoint: str | None,
    headers: str | None,
    db: Path | None,
) -> None:
    """Write a run and its child runs to a file, or send them to a collector.

    \b
    trace     all of the run: `tracer import` and replay read it back
    messages  the conversation, in Anthropic's message shape
    html      the stepper, as one page that needs no network
    otlp      OpenTelemetry spans with the GenAI conventions
    parquet   tables for DuckDB or Spark; without RUN, of the whole database
    """
    import sys
    from itertools import chain

    from tracer.api import exporting
    from tracer.api.database import Database
    from tracer.text import plural

    output = None if str(output) == "-" else output
    suffix = output.suffix[1:] if output else None
    kind = kind or ("otlp" if endpoint else "parquet" if table else suffix if suffix in _FORMATS else "trace")
    for wrong, message in (
        (run and everything, "Give RUN or --all, not both."),
        (not (run or everything or kind == "parquet"), "Give a RUN, such as `last`, or --all."),
        (everything and kind == "html", "A page shows one run: give a RUN."),
        (endpoint and (kind != "otlp" or output), "--endpoint sends OTLP, and writes no file."),
        (table and kind != "parquet", "--table is for --format parquet."),
        (kind == "parquet" and not output and sys.stdout.isatty(), "Parquet is binary: give -o FOLDER."),
    ):
        if wrong:
            raise click.UsageError(message)
    database = Database(db)
    if output and output.resolve() == database.path.resolve():
        raise click.UsageError(f"{output} is the database itself.")
    families = exporting.families(database, run)
    if scrub or patterns:
        families = _scrubbed(families, patterns)
    if kind == "parquet":
        whole = not (run or scrub or patterns)
        store = database.store if whole else exporting.store_of(chain.from_iterable(families))
        exporting.write_tables(store, table or ("steps" if suffix == "parquet" else None), output, force)
    elif endpoint:
        from tracer.formats.otel.collector import send

        click.echo(f"Sent {plural(send(families, endpoint, headers or ''), 'span')}.", err=True)
    else:
        with exporting.new_file(output, force) as file:
            file.writelines(_encoded(kind, families, everything))
    if output:
        click.echo(f"Wrote {output}", err=True)


def _scrubbed(families: Iterable[list["Run"]], patterns: tuple[str, ...]) -> Iterator[list["Run"]]:
    from tracer.analysis.scrub import scrub_runs
    from tracer.analysis.scrub_text import StandIns

    stand_ins = StandIns(patterns)
    return (scrub_runs(family, stand_ins) for family in families)


def _encoded(kind: str, families: Iterable[list["Run"]], everything: bool) -> Iterator[bytes]:
    from tracer.formats import conversation, trace
    from tracer.formats.otel import exporting

    for runs in families:
        if kind == "trace":
            yield from trace.write(runs)
        elif kind == "messages":
            shown = [run for run in runs if not run.side] or runs
            yield from conversation.write(shown, indent=len(shown) == 1 and not everything)
        elif kind == "otlp":
            yield exporting.json_line(runs)
        else:
            from tracer.model import main_run
            from tracer.notebook.page import page

            yield page(main_run(runs), runs).encode()
