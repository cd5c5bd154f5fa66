"""A progress bar for work that turns out to be long."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

_STEPS = 1000
_PATIENCE_SECONDS = 0.5


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the fraction done. Draws only on a terminal, and needs no thread."""
    shown_from = time.monotonic() + _PATIENCE_SECONDS
    bar = click.progressbar(length=_STEPS, label=label, file=sys.stderr, hidden=not sys.stderr.isatty())
    with contextlib.ExitStack() as stack:

        def advance(fraction: float) -> None:
            if time.monotonic() < shown_from:
                return
            if not bar.entered:
                stack.enter_context(bar)
            bar.update(max(0, int(fraction * _STEPS) - bar.pos))

        yield advance
