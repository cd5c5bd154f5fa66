"""Guardrails on the command line: the proxy's options, and what `approve` and `deny` share."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tracer.errors import TracerError

if TYPE_CHECKING:
    from tracer.guard.pending import Action
    from tracer.proxy.http import Handler
    from tracer.record.recorder import Recorder

F = TypeVar("F", bound=Callable[..., Any])

_TERMINAL = "CONOUT$" if sys.platform == "win32" else "/dev/tty"


def guard_options(command: F) -> F:
    """Adds `policy`, `breaks` and `ask_seconds`."""
    for option in (
        click.option(
            "--ask-timeout",
            "ask_seconds",
            metavar="SECONDS",
            type=click.FloatRange(0, min_open=True),
            default=300,
            show_default=True,
            help="How long a held call waits for you before it is denied.",
        ),
        click.option(
            "--break",
            "breaks",
            metavar="X",
            multiple=True,
            help="Hold a call for you at: a rule, tool:NAME, turn:N, error or step.",
        ),
        click.option(
            "--policy", type=click.Path(dir_okay=False, path_type=Path), help="Stop the calls that this file denies."
        ),
    ):
        command = option(command)
    return command


@contextlib.contextmanager
def guarding(
    handler: "Handler", recorder: "Recorder", policy: Path | None, breaks: Sequence[str], ask_seconds: float
) -> Iterator["Handler"]:
    """Enter it before the agent starts: it raises `TracerError` if the policy or a breakpoint is wrong."""
    if policy is None and not breaks:
        yield handler
        return
    from tracer.guard.breakpoints import Breaks
    from tracer.guard.desk import Desk
    from tracer.guard.policy import Policy
    from tracer.guard.proxy import Guarded

    loaded, parsed = None if policy is None else Policy.load(policy), Breaks.parse(breaks)
    desk = Desk(ask_seconds, _show)
    if _show(f"tracer: to answer a held call you will need this secret: {desk.secret}"):
        with desk.serving(recorder.path):
            yield Guarded(handler, recorder, loaded, parsed, desk)
    else:
        click.echo("tracer: there is no terminal, so a call that would wait for a person is denied.", err=True)
        yield Guarded(handler, recorder, loaded, parsed, None)


def _show(text: str) -> bool:
    """Straight to the terminal: the agent may be able to read what goes to stdout or stderr."""
    try:
        with open(_TERMINAL, "w", errors="replace") as terminal:
            print(text, file=terminal)
    except OSError:
        return False
    return True


def answer(db: Path | None, held_id: str | None, action: "Action", arguments: Any = None, reason: str = "") -> None:
    from tracer.api.database import Database
    from tracer.guard.operator import Operator

    operator = Operator(Database(db).path)
    found = [each for each in operator.pending() if held_id is None or held_id == each.call or each.id == held_id]
    if not found:
        raise TracerError("No call is held." if held_id is None else f"{held_id} is not held. See `tracer pending`.")
    if len(found) > 1:
        raise TracerError(f"{len(found)} calls are held. Name one by the id that `tracer pending` gives.")
    click.echo(found[0].describe(), err=True)
    secret = click.prompt("The secret that the proxy showed", hide_input=True, err=True)
    operator.answer(found[0], action, secret, arguments, reason)
    done = {
        "continue": "Approved",
        "step": "Approved; the next call will be held",
        "deny": "Denied",
        "abort": "Aborted",
    }
    click.echo(f"{done[action]}.", err=True)
