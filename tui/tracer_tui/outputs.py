"""What leaves the app: tests, exports, and text for the pager or the editor. Each says what it did."""

import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import click
from textual.app import App, SuspendNotSupported

from tracer.api.exporting import new_file
from tracer.errors import TracerError
from tracer.model import Finding, Run
from tracer.text import printable


def write_test(run: Run, family: list[Run], finding: Finding | None) -> str:
    from tracer.replay.make_test import make_test

    written = make_test(run, "tests", finding, children=family)
    seen = f", with {', '.join(written.personal_data)}" if written.personal_data else ""
    caution = f"Its trace holds the whole run{seen}: read it before you commit it."
    return " ".join([f"Wrote {written.test}.", caution, *written.warnings])


def export(run: Run, family: list[Run], kind: str) -> str:
    """To the current folder, under a name that is free."""
    chunks: Iterable[bytes]
    if kind == "html":
        from tracer.notebook.page import page

        chunks, suffix = [page(run, family).encode()], "html"
    else:
        from tracer.formats.trace import write

        chunks, suffix = write([run, *family]), "trace.jsonl"
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", run.name).strip("-")[:80] or "run"
    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}.{suffix}") for number in count(1))
    path = next(path for path in paths if not path.exists())
    with new_file(path, force=False) as file:
        file.writelines(chunks)
    return f"Wrote {path}."


def open_outside(app: App[None], text: str, program: str) -> None:
    """Pagers pass escapes on to the terminal, so they get the text as the screen shows it."""
    try:
        with app.suspend():
            failure = _run(printable(text), program)
    except SuspendNotSupported:
        failure = "This terminal cannot be handed to another program."
    if failure:
        raise TracerError(failure)


def _run(text: str, program: str) -> str | None:
    # An exception must not pass through `suspend`, which would leave the app suspended.
    try:
        if program == "pager":
            click.echo_via_pager(text)
        else:
            click.edit(text, extension=".json" if text.startswith(("{", "[")) else ".txt")
    except (click.ClickException, OSError) as error:
        return str(error)
    return None
