from pathlib import Path

import click

from tracer.cli._guard import guard_options, guarding
from tracer.cli._live import likely_causes, recording_options, summary, tell


@click.command("proxy")
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 takes a free one.")
@guard_options
@recording_options
def command(
    port: int,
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
    """Serve the recording proxy until Ctrl-C.

    Point an agent's base URL at it: the root for Anthropic, /openai for OpenAI. SIGINT and SIGTERM write out
    everything, then exit.
    """
    from tracer.api.database import Database
    from tracer.proxy.access import TOKEN_PATH
    from tracer.proxy.mounts import Mounts, client_environment
    from tracer.proxy.process import stop_signal
    from tracer.proxy.recording import recorded
    from tracer.proxy.server import Server
    from tracer.record.recorder import Recorder
    from tracer.record.tracker import Labels

    stop = stop_signal()
    mounts = Mounts.choose(upstream, openai_upstream)
    server = Server(mounts, port, mounts, host=host, token=token)
    recorder = Recorder(Database(db).path, Labels("proxy", name, tags))
    url = server.origin if token is None else f"{server.origin}{TOKEN_PATH}$TRACER_TOKEN"
    with guarding(recorded(mounts, recorder), recorder, policy, breaks, ask_seconds) as server.handler, server:
        tell(
            f"tracer: listening on {server.origin} and recording to {recorder.path}",
            *(f"  {mount.path or '/':8}goes to {each.address}" for mount, each in mounts.upstreams.items()),
            *(f"  {mount.path or '/':8}is closed: {reason}" for mount, reason in mounts.unusable.items()),
            "Where your agent runs" + (", with this machine's address as seen from there:" if token else ":"),
            *(f"  export {variable}={value}" for variable, value in client_environment(url).items()),
        )
        stop.wait()
    recorder.close()
    tell(*(summary(recorder, db) or likely_causes(mounts, recorder)))
