import shutil
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.cli._options import db_option, json_option
from tracer.cli._output import print_json
from tracer.text import one_line, plural

if TYPE_CHECKING:
    from tracer.analysis.diff import Diff, Pair
    from tracer.model import Step

_COLOURS = {"-": "red", "+": "green", "~": "yellow"}
_AROUND = 2


@click.command("diff")
@click.argument("first", metavar="RUN")
@click.argument("second", metavar="RUN")
@click.option("--all", "everything", is_flag=True, help="Also list long stretches of equal steps.")
@json_option
@db_option
def command(first: str, second: str, everything: bool, as_json: bool, db: Path | None) -> None:
    """Align two runs, and show where they first part and what changed."""
    from tracer.analysis.diff import diff
    from tracer.api.database import Database

    with Database(db) as database:
        found = diff(database.load(first), database.load(second))
        if as_json:
            print_json(found.as_json())
        else:
            click.echo("\n".join(_lines(found, everything)))


def _lines(found: "Diff", everything: bool) -> Iterator[str]:
    for side, run in (("A", found.a), ("B", found.b)):
        yield one_line(f"{side}: {run.name} ({run.id}) · {run.status} · {plural(run.turn_count, 'turn')}")
    yield "\n" + click.style(found.departure, bold=True)
    if found.first is not None:
        yield from (f"  {_coloured(line)}" for line in found.rows[found.first].lines())
    if found.changes:
        yield "\n" + click.style("From A to B", bold=True)
    for change in found.changes:
        yield f"  {change.topic:<9}{change.text}"
        yield from (f"           {_coloured(line)}" for line in change.lines)
    if found.first is None and not everything:
        return
    width = max(30, (shutil.get_terminal_size((120, 24)).columns - 5) // 2)
    yield "\n" + click.style(f"  {'A':<{width}}   B", bold=True)
    for same, stretch in groupby(found.rows, lambda row: row.state == "same"):
        rows = [_row(row, width) for row in stretch]
        if same and not everything and len(rows) > 2 * _AROUND + 1:
            rows[_AROUND:-_AROUND] = [click.style(f"  … {plural(len(rows) - 2 * _AROUND, 'equal step')}", dim=True)]
        yield from rows


def _row(row: "Pair", width: int) -> str:
    from tracer.analysis.diff import MARKS

    return _coloured(f"{MARKS[row.state]} {_cell(row.a, width):<{width}} │ {_cell(row.b, width)}".rstrip())


def _cell(step: "Step | None", width: int) -> str:
    from tracer.analysis.timeline import glyph, label
    from tracer.model import Row

    if step is None:
        return ""
    row = Row.of(step)
    return one_line(f"{glyph(row)} {label(row)} {row.summary}", width)


def _coloured(line: str) -> str:
    return click.style(line, fg=_COLOURS[line[0]]) if line[0] in _COLOURS else line
