import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.cli._options import db_option, json_option
from tracer.cli._output import print_json
from tracer.errors import TracerError
from tracer.text import dollars, duration, number, one_line, plural, printable

if TYPE_CHECKING:
    from tracer.api.database import Database
    from tracer.model import Run


@click.command("show")
@click.argument("reference", metavar="[RUN]", default="last")
@click.option("--step", type=click.IntRange(0), metavar="N", help="One step in full.")
@click.option("--request", type=click.IntRange(1), metavar="TURN", help="The request behind a turn, as JSON.")
@click.option("--ledger", "as_ledger", is_flag=True, help="What filled the context, and what carrying it cost.")
@json_option
@db_option
def command(
    reference: str, step: int | None, request: int | None, as_ledger: bool, as_json: bool, db: Path | None
) -> None:
    """Print a run: its totals, steps and findings."""
    from tracer.api.database import Database

    if (step is not None) + (request is not None) + as_ledger > 1:
        raise click.UsageError("Choose one of --step, --request and --ledger.")
    database = Database(db)
    run = database.load(reference)
    if step is not None:
        _show_step(run, step, as_json)
    elif request is not None:
        _show_request(run, request)
    elif as_ledger:
        from tracer.analysis.ledger import ledger, ledger_text

        print_json(ledger(run).json()) if as_json else click.echo(ledger_text(ledger(run)))
    elif as_json:
        print_json(_as_json(run))
    else:
        click.echo("\n".join([*_totals(run), "", *_timeline(run), *_children(run, database), *_findings(run)]))


def _show_step(run: "Run", index: int, as_json: bool) -> None:
    from tracer.analysis.detail import detail, heading

    if index >= len(run.steps):
        raise TracerError(f"This run's steps are numbered from 0 to {len(run.steps) - 1}.")
    step = run.steps[index]
    if as_json:
        return print_json(step.model_dump())
    sections = [f"{click.style(one_line(each.title), bold=True)}\n{printable(each.text)}" for each in detail(run, step)]
    return click.echo("\n\n".join([f"Step {index}: {one_line(heading(step))}", *sections]))


def _show_request(run: "Run", turn: int) -> None:
    from tracer.wire import request_body

    if turn > run.turn_count:
        raise TracerError(f"This run has {plural(run.turn_count, 'turn')}.")
    print_json(request_body(run, run.turns[turn - 1]))


def _as_json(run: "Run") -> dict[str, object]:
    steps = [step.model_dump(exclude={"request"}, exclude_none=True) for step in run.steps]
    return {**run.model_dump(), "steps": steps, "findings": [finding.model_dump() for finding in run.findings]}


def _totals(run: "Run") -> Iterator[str]:
    usage = run.usage
    yield f"{click.style(one_line(run.name), bold=True)}  {one_line(run.id)}  {run.status}"
    facts = [one_line(run.model or "model unknown"), plural(run.turn_count, "turn"), plural(run.call_count, "call")]
    if run.started_at is not None and run.ended_at is not None:
        facts.append(duration((run.ended_at - run.started_at) * 1000))
    yield " · ".join([*facts, f"cost {dollars(usage.cost_usd)}"])
    yield (
        f"tokens: {number(usage.input_tokens)} in · {number(usage.output_tokens)} out · "
        f"{number(usage.cache_read_tokens)} read from cache · {number(usage.cache_write_tokens)} written to it"
    )
    labels = {**run.tags, "parent": run.parent, "forked from": run.forked_from}
    if pairs := [f"{key}={value}" for key, value in labels.items() if value is not None]:
        yield one_line(", ".join(pairs), 1000)


def _timeline(run: "Run") -> Iterator[str]:
    from tracer.analysis.timeline import SEVERITY_GLYPHS, depth, glyph, label

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    digits = len(str(len(run.steps)))
    flagged = {each.step: SEVERITY_GLYPHS[each.severity] for each in run.findings if each.is_fault}
    for row in run.steps.rows(0, len(run.steps)):
        margin = f"{flagged.get(row.step, ' ')} {row.step:>{digits}} {'  ' * depth(row)}"
        line = f"{margin}{glyph(row)} {label(row)}  {row.summary}"
        line = line if len(line) <= width else line[: width - 1] + "…"
        yield (
            click.style(line, fg="red") if row.step in flagged else click.style(line, dim=True) if row.context else line
        )


def _children(run: "Run", database: "Database") -> Iterator[str]:
    from tracer.store import RunFilter

    children = database.store.runs(RunFilter(parent=run.id), descending=False)
    if children:
        yield ""
    for child in children:
        kind, facts = "side request" if child["side"] else "sub-agent", plural(child["turns"], "turn")
        yield one_line(f"↳ {kind} {child['id']} {child['name']} · {facts} · {dollars(child['cost_usd'])}", 200)


def _findings(run: "Run") -> Iterator[str]:
    from tracer.api.checking import Checked
    from tracer.cli._findings import report

    checked = Checked(run.id, run.name, run.findings, [])
    blocks = list(report([(checked, place, finding) for place, finding in checked.shown()]))
    for block in blocks or ["No findings."]:
        yield f"\n{block}"
