"""Options that several commands share."""

import re
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

db_option = click.option(
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The database. Default: TRACER_DB, else a file in your data directory.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
upstream_option = click.option(
    "--upstream", metavar="URL", help="Where Anthropic requests go. Default: ANTHROPIC_BASE_URL, else Anthropic."
)

PROGRAM_SETTINGS = {"allow_interspersed_args": False}
"""For a command whose first argument starts the user's program, so that the program's options stay its own."""

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Moment(click.ParamType[float]):
    """A time ago such as 2h, or a date, as seconds since the epoch."""

    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", value):
            return time.time() - float(ago[1]) * _UNITS[ago[2]]
        try:
            return datetime.fromisoformat(value).timestamp()
        except ValueError:
            self.fail(f"{value!r} is neither a time ago (30m, 2h, 7d) nor a date (2026-11-30).", param, ctx)


def _tags(_ctx: click.Context, _param: click.Parameter, given: tuple[str, ...]) -> dict[str, str | None]:
    return {key: value if equals else None for key, equals, value in (each.partition("=") for each in given)}


def filter_options(command: F) -> F:
    """Adds `since`, `tags`, `rule` and `status`, which are fields of `RunFilter`."""
    statuses = click.Choice(["running", "complete", "incomplete", "failed"])
    for option in (
        click.option("--status", type=statuses, help="Only runs with this status."),
        click.option("--rule", metavar="NAME", help="Only runs with a finding of this rule."),
        click.option(
            "--tag", "tags", metavar="KEY[=VALUE]", multiple=True, callback=_tags, help="Only runs so tagged."
        ),
        click.option("--since", type=Moment(), help="Only runs since then: 30m, 2h, 7d or a date."),
    ):
        command = option(command)
    return command
