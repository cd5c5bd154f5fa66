"""Keeping Python's garbage collector off a run that is being read: that makes many objects and no garbage."""

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 300_000
_owes_collection = False


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Very many new objects count as old at once, since going over them would take a tenth as long as making them."""
    global _owes_collection
    if not gc.isenabled():
        yield
        return
    if _owes_collection:  # so that long runs that are done with do not pile up
        _owes_collection = False
        gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            _owes_collection = True
            gc.freeze()
            gc.unfreeze()  # into the oldest generation
        gc.enable()
