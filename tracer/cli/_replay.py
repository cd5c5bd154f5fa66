"""What `replay`, `fork` and `make-test` share."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tracer.errors import TracerError
from tracer.text import one_line, plural, printable

if TYPE_CHECKING:
    from tracer.api.run import Run
    from tracer.replay.engine import Engine
    from tracer.replay.tape import Entry

F = TypeVar("F", bound=Callable[..., Any])
_MOST_LISTED = 20


def matching_options(command: F) -> F:
    """Adds `rerun_tools`, and `mask`, `mask_patterns` and `ignore` for `engine_for`."""
    for option in (
        click.option(
            "--ignore",
            metavar="FIELD",
            multiple=True,
            help="Do not compare this part of a request: system, tools, results or a parameter.",
        ),
        click.option("--mask-pattern", "mask_patterns", metavar="REGEX", multiple=True, help="Let its matches differ."),
        click.option("--mask", is_flag=True, help="Let timestamps, UUIDs and temporary paths differ."),
        click.option("--rerun-tools", is_flag=True, help="Do not ask before the program runs its tools again."),
    ):
        command = option(command)
    return command


def engine_for(runs: list["Run"], mask: bool, mask_patterns: tuple[str, ...], ignore: tuple[str, ...]) -> "Engine":
    from tracer.replay.engine import Engine
    from tracer.replay.masks import VOLATILE

    engine = Engine(runs, mask=[*(VOLATILE if mask else ()), *mask_patterns], ignore=ignore)
    engine.ignoring = "--ignore {}"
    engine.on_departure = tell
    return engine


def confirm_tools(entries: Iterable["Entry"], rerun_tools: bool) -> None:
    from tracer.analysis.effects import effect_of

    calls = [call for entry in entries for call in entry.calls]
    risky = [call for call in calls if effect_of(call.name, call.arguments, call.tool) != "read"]
    if not risky:
        return
    lines = [f"The program will run its tools again. Not known to be reads: {plural(len(risky), 'call')}."]
    lines += [one_line(f"turn {call.turn}: {call.name}({call.summary()})") for call in risky[:_MOST_LISTED]]
    if rest := risky[_MOST_LISTED:]:
        lines.append(printable(f"and {len(rest):,} more, of {', '.join(dict.fromkeys(call.name for call in rest))}"))
    tell("\n  ".join(lines))
    if rerun_tools:
        return
    if not sys.stdin.isatty():
        raise TracerError("Nothing was run. Pass --rerun-tools if these calls are safe to repeat.")
    if not click.confirm("Go on?", err=True):
        raise TracerError("Nothing was run.")


def tell(text: str) -> None:
    click.echo(f"tracer: {printable(text)}", err=True)
