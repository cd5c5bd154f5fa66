from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracer.cli._live import openai_upstream_option
from tracer.cli._options import db_option, json_option, upstream_option
from tracer.cli._output import print_json
from tracer.text import one_line

if TYPE_CHECKING:
    from tracer.evaluate import Score


@click.command("eval")
@click.argument("cases", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("program", metavar="[-- CMD...]", nargs=-1)
@click.option(
    "--runs",
    "sets",
    metavar="SET",
    multiple=True,
    help="Recorded runs to score: a name, a KEY=VALUE tag or a file. Repeat it to compare. Default without CMD: all.",
)
@click.option("--name", default="eval", show_default=True, help="The name of the runs that CMD makes.")
@click.option("--repeat", type=click.IntRange(1), default=1, show_default=True, help="Tries of CMD for each case.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=600, help="Seconds for one try: 600.")
@click.option("--min-pass", type=click.FloatRange(0, 1), default=1, help="The pass rate needed, from 0 to 1: 1.")
@upstream_option
@openai_upstream_option
@json_option
@db_option
def command(
    cases: Path,
    program: tuple[str, ...],
    sets: tuple[str, ...],
    min_pass: float,
    as_json: bool,
    db: Path | None,
    **options: Any,
) -> None:
    """Score an agent's choice of tools against a file of cases.

    With CMD, first runs it on each case. The request is on its stdin, in TRACER_REQUEST, and in place of an
    argument {request}.

    Exit status 1 if the last set of runs (CMD's, if given) falls short of --min-pass.
    """
    from tracer.evaluate import compare, evaluate, evaluate_program, read_cases

    chosen = read_cases(cases)
    results = [evaluate(chosen, each, db=db, check_names=False) for each in sets or ([] if program else [None])]
    if program:
        results.append(evaluate_program(chosen, program, db=db, check_names=False, on_score=_tell, **options))
    comparison = compare(*results)
    comparison.check_names()  # over all sets, since a tool may have been added or removed between them
    if as_json:
        print_json(comparison.as_json())
    else:
        click.echo(repr(comparison))
    if round(results[-1].pass_rate, 9) < min_pass:
        raise SystemExit(1)


def _tell(score: "Score") -> None:
    click.echo(f"tracer: {'✓' if score.passed else '✗'} {one_line(score.case, 70)}", err=True)
