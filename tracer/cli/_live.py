"""What `run` and `proxy` share."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tracer.cli._options import db_option, upstream_option
from tracer.text import dollars, number, one_line, plural

if TYPE_CHECKING:
    from pathlib import Path

    from tracer.model import Run
    from tracer.proxy.mounts import Mounts
    from tracer.record.recorder import Recorder

F = TypeVar("F", bound=Callable[..., Any])

_MOST_RUNS = 8
_MOST_FINDINGS = 3

openai_upstream_option = click.option(
    "--openai-upstream", metavar="URL", help="Where OpenAI requests go. Default: OPENAI_BASE_URL, else OpenAI."
)


def _tags(_ctx: click.Context, _param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    return {key: value for key, _, value in (each.partition("=") for each in given)}


def recording_options(command: F) -> F:
    """Adds `name`, `tags`, `upstream`, `openai_upstream`, `host`, `token` and `db`."""
    for option in (
        db_option,
        click.option("--token", envvar="TRACER_TOKEN", help="What each request must carry. Default: TRACER_TOKEN."),
        click.option("--host", default="127.0.0.1", help="The address to listen on. Beyond loopback it needs a token."),
        openai_upstream_option,
        upstream_option,
        click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, callback=_tags, help="Tag the runs."),
        click.option("--name", help="Name the runs. Default: each one's opening words."),
    ):
        command = option(command)
    return command


def tell(*lines: str) -> None:
    """Nobody may be reading any more, and that must not change the exit status."""
    with contextlib.suppress(OSError):
        click.echo("\n".join(lines), err=True)


def summary(recorder: "Recorder", db: "Path | None") -> list[str]:
    """What a closed recorder stored, and the command to view it. Empty if the database has none of it."""
    import shlex
    import sqlite3

    from tracer.api.database import Database
    from tracer.errors import TracerError

    try:
        with Database(recorder.path) as database:
            stored = [each for each in recorder.run_ids if database.store.step_count(each) is not None]
            runs = [database.store.load(run_id) for run_id in stored]
    except (TracerError, sqlite3.Error):
        return []
    if not runs:
        return []
    shown = [run for run in runs if not run.side] or runs
    shown.sort(key=lambda run: not (run.status == "failed" or any(finding.is_fault for finding in run.findings)))
    sides = len(runs) - len(shown)
    counts = plural(len(shown), "run") + (f" and {plural(sides, 'side request')}" if sides else "")
    if usages := [run.usage for run in runs if run.turn_count]:
        total = sum(usages[1:], usages[0])
        counts += f"; tokens {number(total.total_tokens)}, cost {dollars(total.cost_usd)}"
    lines = [f"tracer: recorded {counts}."]
    lines += [line for run in shown[:_MOST_RUNS] for line in _about(run)]
    if len(shown) > _MOST_RUNS:
        lines.append(f"  … and {len(shown) - _MOST_RUNS} more")
    elsewhere = db is not None or recorder.path != Database().path.absolute()
    where = f" --db {shlex.quote(str(recorder.path))}" if elsewhere else ""
    return [*lines, f"Step through it with: tracer view {shown[0].id}{where}"]


def _about(run: "Run") -> list[str]:
    faults = [finding for finding in run.findings if finding.is_fault]
    figures = (run.status, plural(run.turn_count, "turn"), plural(run.call_count, "call"), plural(len(faults), "fault"))
    lines = [f"  {run.id}  {'↳ ' * (run.parent is not None)}{one_line(run.name, 40)}  ({', '.join(figures)})"]
    for finding in faults[:_MOST_FINDINGS]:
        lines.append(f"    turn {finding.turn}  {finding.rule}: {one_line(finding.message, 160)}")
    return lines


def likely_causes(mounts: "Mounts", recorder: "Recorder") -> list[str]:
    """Why there is nothing to show."""
    if recorder.problems:
        return ["tracer: nothing was recorded, for the reason above."]
    if mounts.forwarded:
        return [
            f"tracer: nothing was recorded. {plural(mounts.forwarded, 'request')} passed through, but none asked for",
            "an answer over HTTP from Anthropic's Messages API or OpenAI's Chat Completions or Responses API.",
        ]
    return [
        "tracer: nothing was recorded: no request reached the proxy. The likely causes:",
        "  - The program ended before it called a model.",
        "  - It sets a base URL of its own, in code or settings. Pass that as --upstream or --openai-upstream instead.",
        "  - It uses Bedrock, Vertex or Azure, which ignore the base URL variables. Use tracer.record().",
        "  - It runs in a container or under sudo, without those variables. See --host.",
    ]
