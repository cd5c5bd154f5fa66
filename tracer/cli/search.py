from pathlib import Path

import click

from tracer.cli._options import db_option, json_option


@click.command("search")
@click.argument("text", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(min=0), default=50, show_default=True, help="Most matches; 0 for all.")
@json_option
@db_option
def command(text: tuple[str, ...], limit: int, as_json: bool, db: Path | None) -> None:
    """Find words, IDs or a provider's request id in all runs.

    Lists the steps that hold every word of TEXT, newest run first. A word matches the start of a longer one, and
    words in double quotes must stand together.
    """
    from tracer.api.database import Database
    from tracer.cli._output import print_json
    from tracer.cli._progress import progress_bar
    from tracer.store.search import search
    from tracer.text import one_line, table

    with Database(db) as database, progress_bar("Indexing") as on_progress:
        hits = search(database.store, " ".join(text), limit + 1 if limit else None, on_progress)
    shown = hits[: limit or None]
    if as_json:
        print_json([hit._asdict() for hit in shown])
    elif shown:
        rows = [
            (one_line(hit.run_id), one_line(hit.run, 40), str(hit.turn), str(hit.step), hit.kind, hit.snippet)
            for hit in shown
        ]
        click.echo(table(("id", "run", "turn", "step", "kind", "text"), rows, right=("turn", "step")))
    if len(hits) > len(shown):
        click.echo(f"These are the first {limit} matches. Use --limit 0 for all.", err=True)
    elif not hits:
        click.echo("Nothing matches.", err=True)
