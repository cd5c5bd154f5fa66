from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.cli._guard import guard_options, guarding
from tracer.cli._live import likely_causes, recording_options, summary, tell
from tracer.cli._options import PROGRAM_SETTINGS
from tracer.errors import TracerError

if TYPE_CHECKING:
    from tracer.record.recorder import Recorder


@click.command("run", context_settings=PROGRAM_SETTINGS)
@guard_options
@recording_options
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    program: tuple[str, ...],
    name: str | None,
    tags: dict[str, str],
    upstream: str | None,
    openai_upstream: str | None,
    host: str,
    token: str | None,
    policy: Path | None,
    breaks: tuple[str, ...],
    ask_seconds: float,
    db: Path | None,
) -> None:
    """Run a program and record its model calls.

    The program's ANTHROPIC_BASE_URL and OPENAI_BASE_URL point at a private proxy. Its streams, signals and exit
    status stay its own.
    """
    from tracer.proxy.mounts import Mounts
    from tracer.proxy.process import exit_like, program_environment, started
    from tracer.proxy.server import Server

    mounts = Mounts.choose(upstream, openai_upstream)
    server = Server(mounts, mounts=mounts, host=host, token=token)
    kept = mounts.left_alone()
    is_guarded = policy is not None or bool(breaks)
    for variable, reason in kept.items():
        if is_guarded:
            raise TracerError(f"Requests to {variable} would get around the guardrails: {reason}")
        tell(f"tracer: {variable} is left as it is, so those requests are not recorded: {reason}")
    start = started(program, program_environment(server.url, keep=kept))
    with ExitStack() as stack:
        # The program starts while the recorder loads, and its first request waits at the socket. But a mistake
        # in the guardrails must keep it from starting at all.
        running = None if is_guarded else stack.enter_context(start)
        from tracer.proxy.recording import recorded

        recorder = _recorder(db, name, tags)
        server.handler = stack.enter_context(
            guarding(recorded(mounts, recorder), recorder, policy, breaks, ask_seconds)
        )
        stack.enter_context(server)
        status = (running or stack.enter_context(start)).wait()
    recorder.close()
    tell(*(summary(recorder, db) or likely_causes(mounts, recorder)))
    exit_like(status)


def _recorder(db: Path | None, name: str | None, tags: dict[str, str]) -> "Recorder":
    """Nothing that is wrong with recording may fail the program."""
    from tracer.api.database import Database
    from tracer.record.recorder import Recorder
    from tracer.record.tracker import Labels
    from tracer.rules import Settings
    from tracer.text import printable

    path, labels = Database(db).path, Labels("proxy", name, tags)
    try:
        return Recorder(path, labels)
    except TracerError as error:
        tell(f"tracer: {printable(str(error))} Recording goes on with the default rules.")
        return Recorder(path, labels, Settings())
