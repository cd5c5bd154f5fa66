from pathlib import Path
from typing import Any

import click

from tracer.cli._options import db_option, filter_options, json_option
from tracer.cli._output import print_json


@click.command("check")
@click.argument("references", metavar="[RUN]...", nargs=-1)
@filter_options
@click.option(
    "--policy",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also say which calls this policy would have stopped, and which recorded decisions it would change.",
)
@click.option("--no-notes", is_flag=True, help="Print only warnings and errors.")
@json_option
@db_option
def command(
    references: tuple[str, ...],
    rule: str | None,
    policy: Path | None,
    no_notes: bool,
    as_json: bool,
    db: Path | None,
    **conditions: Any,
) -> None:
    """Run the rules, and print what they find.

    A file stands for all its runs, and a stored run includes its sub-agents. Without RUN, checks the whole database.

    Exits with status 1 if there is a warning or an error. `tracer rules` lists the rules.
    """
    from tracer.api.checking import check_database, check_runs, with_policy
    from tracer.api.database import Database
    from tracer.cli._findings import report, summary
    from tracer.rules.checker import CRASH
    from tracer.rules.registry import rule_named
    from tracer.store import RunFilter

    if references and any(conditions.values()):
        raise click.UsageError("--since, --tag and --status choose from the database, so they do not go with RUN.")
    if rule is not None and not (policy and rule == "policy"):
        rule_named(rule)
    what_if = None if policy is None else with_policy(policy)
    with Database(db) as database:
        if references:
            runs = check_runs(database, references, what_if)
        else:
            runs = check_database(database, RunFilter(**conditions), what_if)
    shown = [
        (run, number, finding)
        for run in runs
        for number, finding in run.shown()
        if rule in (None, finding.rule) or (finding.rule, finding.value) == (CRASH, rule)
        if finding.is_fault or not no_notes
    ]
    if as_json:
        print_json([run.as_json(number, finding) for run, number, finding in shown])
    else:
        click.echo("".join(f"{block}\n\n" for block in report(shown)), nl=False)
        click.echo(summary(runs, shown) if runs else f"No runs to check in {database.path}.", err=True)
    raise SystemExit(int(any(finding.is_fault for _, _, finding in shown)))
