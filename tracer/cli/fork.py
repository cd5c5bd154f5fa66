import shlex
from pathlib import Path

import click

from tracer.cli._live import openai_upstream_option, summary
from tracer.cli._options import db_option, upstream_option
from tracer.cli._replay import confirm_tools, engine_for, matching_options, tell
from tracer.errors import TracerError
from tracer.text import printable


@click.command("fork")
@click.argument("reference", metavar="RUN")
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--at", "turn", type=int, metavar="TURN", required=True, help="The first turn to ask the real model for.")
@click.option("--name", help="Name the new run. Default: the old name, with -fork.")
@upstream_option
@openai_upstream_option
@matching_options
@db_option
def command(
    reference: str,
    program: tuple[str, ...],
    turn: int,
    name: str | None,
    upstream: str | None,
    openai_upstream: str | None,
    rerun_tools: bool,
    mask: bool,
    mask_patterns: tuple[str, ...],
    ignore: tuple[str, ...],
    db: Path | None,
) -> None:
    """Replay a run up to a turn, then go on live as a new run.

    The turns before must match the recording. To try a new prompt or new tools, add --ignore system or --ignore tools.
    """
    from tracer.api.database import Database
    from tracer.proxy.mounts import Mounts
    from tracer.proxy.process import exit_like, run_program
    from tracer.proxy.recording import recorded
    from tracer.proxy.server import Server
    from tracer.record.recorder import Recorder
    from tracer.record.tracker import Labels
    from tracer.replay.clients import sdk_of
    from tracer.replay.serve import forking

    mounts = Mounts.choose(upstream, openai_upstream)
    with Database(db) as database:
        runs = database.family(reference)
        # Left alone, that variable would take the program past the replay; set, it would take its key elsewhere.
        if reason := mounts.left_alone().get(f"{sdk_of(runs).upper()}_BASE_URL"):
            raise TracerError(reason)
        engine = engine_for(runs, mask, mask_patterns, ignore)
        handler, origin = forking(engine, turn, mounts), engine.tape.main
        confirm_tools(engine.tape.entries, rerun_tools)
        name = name or f"{origin.name.removesuffix('-fork')}-fork"
        recorder = Recorder(database.path, Labels("fork", name, forked_from=origin.id))
        try:
            with Server(recorded(handler, recorder), mounts=mounts) as server:
                status = run_program(program, server.url, keep=mounts.left_alone())
        finally:
            recorder.close()
        why = engine.verdict()
    click.echo("\n".join(summary(recorder, db)), err=True)
    if why:
        tell(f"the fork did not reach turn {turn}." + ("" if engine.departures else f" {why}"))
    elif recorder.run_ids:
        old = reference if Path(reference).is_file() else origin.id
        compare = ["tracer", "diff", old, next(iter(recorder.run_ids)), *(() if db is None else ("--db", str(db)))]
        click.echo(f"Compare them with:    {printable(shlex.join(compare))}", err=True)
    exit_like(1 if why and status >= 0 else status)
