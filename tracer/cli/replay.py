from pathlib import Path

import click

from tracer.cli._options import db_option
from tracer.cli._replay import confirm_tools, engine_for, matching_options, tell
from tracer.text import plural


@click.command("replay")
@click.argument("reference", metavar="RUN")
@click.argument("program", metavar="[-- CMD...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port to serve on. Default: a free one.")
@matching_options
@db_option
def command(
    reference: str,
    program: tuple[str, ...],
    port: int,
    rerun_tools: bool,
    mask: bool,
    mask_patterns: tuple[str, ...],
    ignore: tuple[str, ...],
    db: Path | None,
) -> None:
    """Serve a run's recorded answers, to a program or on a port.

    No request reaches a model. One that departs from the recording gets a 400 with the difference. The exit status
    is 1 if any did or if turns were left unused, and otherwise the program's own.
    """
    from tracer.api.database import Database
    from tracer.proxy.mounts import client_environment
    from tracer.proxy.process import exit_like, run_program, stop_signal
    from tracer.proxy.server import Server
    from tracer.replay.serve import dummy_keys, replaying

    with Database(db) as database:
        engine = engine_for(database.family(reference), mask, mask_patterns, ignore)
        confirm_tools(engine.tape.entries, rerun_tools)
        status = 0
        with Server(replaying(engine), port) as server:
            if program:
                status = run_program(program, server.url, dummy_keys())
            else:
                stop = stop_signal()
                tell(f"serving {plural(len(engine.tape.entries), 'recorded answer')} until Ctrl-C. For the agent:")
                for name, value in client_environment(server.url).items():
                    click.echo(f"export {name}={value}")
                stop.wait()
        why = engine.verdict()
    if engine.departures:
        tell(f"replay failed: {plural(len(engine.departures), 'request')} departed from the recording.")
    else:
        tell(f"replay failed. {why}" if why else f"replayed {plural(len(engine.tape.entries), 'answer')} as recorded.")
    exit_like(1 if why and status >= 0 else status)
