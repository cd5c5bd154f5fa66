"""Keeping Python's garbage collector off a run that is being read: that makes many objects and no garbage."""

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 100_000
_may_skip = True


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Going over a long run once takes a tenth as long as reading it, so the first one counts as old at once.

    Later ones do not, or those that are done with would pile up.
    """
    global _may_skip
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if _may_skip and gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            _may_skip = False
            gc.freeze()
            gc.unfreeze()  # into the oldest generation
        if was_enabled:
            gc.enable()


def leave(finished_with: object) -> None:
    """Have the collector free it, along with the run, and not the caller now. A command exits before that."""
    cycle = [finished_with]
    cycle.append(cycle)
