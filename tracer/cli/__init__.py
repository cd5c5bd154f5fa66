"""The `tracer` command. Each module here holds one command, named after it, as `command`.

`--help` imports them all, so a module imports only click at its top and the rest inside the function.
"""

import atexit
import gc
import importlib
import pkgutil
import sqlite3
import sys
from typing import Any

import click

from tracer.errors import TracerError
from tracer.store.schema import NOT_FOR_SQLITE_UTILS
from tracer.text import printable

_FORWARDING = ("eval", "fork", "proxy", "run")
_SHORT_LIVED = ("check", "diff", "export", "import", "ls", "search", "show", "stats")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.rstrip("_").replace("_", "-") for name in names if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (TracerError, sqlite3.DatabaseError) as error:
            about = "" if isinstance(error, TracerError) else "Cannot read the database: "
            click.echo(f"tracer: {about}{printable(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="loop-tracer", prog_name="tracer")
@click.pass_context
def tracer(ctx: click.Context) -> None:
    """Record an LLM tool-use loop, find the step that went wrong, and keep it fixed with a test.

    Without a command, opens the TUI. Try `tracer demo` first.

    RUN is a run's id or a prefix of it, a name (its newest run), `last`, or the path of a file.
    """
    if ctx.invoked_subcommand in _SHORT_LIVED:
        gc.set_threshold(100_000)  # a run is many small objects that all stay alive, so collecting finds nothing
        atexit.register(gc.freeze)  # nor is it worth taking apart on the way out
    if ctx.invoked_subcommand in _FORWARDING:
        sys.setswitchinterval(0.0002)  # how long traffic can wait for the recorder's thread; the default is 5 ms
    if ctx.invoked_subcommand is None:
        ctx.invoke(importlib.import_module(f"{__name__}.view").command)


def main() -> None:
    NOT_FOR_SQLITE_UTILS.extend(["numpy", "pandas"])  # 0.4 s and 70 MB, where they happen to be installed
    tracer(prog_name="tracer")
