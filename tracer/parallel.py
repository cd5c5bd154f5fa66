"""Spreading a large job over the cores."""

import contextlib
import gc
import os
import signal
import sys
import threading
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import islice
from mmap import mmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

Item = TypeVar("Item")
Out = TypeVar("Out")

_work: Callable[[Any], Any]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(function: Callable[[Item], Out], items: Iterable[Item], *, large: bool) -> Iterator[Out]:
    """Like `map`, in order and lazy; on all cores if the job is `large` enough to repay starting them.

    Workers are forked, so `function` may be a closure, and what is imported stays imported. Items and results are
    pickled. A worker must open its own database connection, and the caller should have none open.
    """
    if not (large and can_fork()):
        yield from map(function, items)
        return
    from concurrent.futures import Future, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(cores(), get_context("fork"), _start, (function,))
    try:
        pending: deque[Future[Out]] = deque()
        for item in items:
            pending.append(pool.submit(_do, item))
            if len(pending) > 4 * cores():  # bounds the results held in memory
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def forked(work: Callable[[], object]) -> "BaseProcess":
    """Start work in a copy of this process, if `can_fork`. All that it tells is its exit code."""
    from multiprocessing import get_context

    import_module("multiprocessing.connection")  # or each child would

    def quietly() -> None:
        _settle_in()
        gc.disable()  # it is soon gone, and a collection would copy every page that it looks at
        os.nice(5)  # it only helps, so the process that it helps goes first
        try:
            work()
        except Exception:
            sys.exit(1)

    process = get_context("fork").Process(target=quietly)
    process.start()
    return process


@contextlib.contextmanager
def prefetched(items: Iterator[Item], scratch: Path | None = None) -> Iterator[Iterator[Item]]:
    """The same items, made from now on in a copy of this process, if `can_fork`. They wait in a nameless file.

    If the copy fails, this process makes the rest itself, and so raises whatever the copy ran into.
    """
    import pickle
    from multiprocessing import Pipe
    from tempfile import TemporaryFile

    def make_all() -> None:
        for item in items:
            size = file.write(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
            file.flush()
            told.send(size)
        told.send(0)

    def take_all() -> Iterator[Item]:
        place = taken = 0
        try:
            while size := sizes.recv():
                yield pickle.loads(os.pread(file.fileno(), size, place))
                place, taken = place + size, taken + 1
        except EOFError:
            yield from islice(items, taken, None)

    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(TemporaryFile(dir=scratch))
            sizes, told = Pipe(duplex=False)
            with told:
                stack.enter_context(sizes)
                stack.callback(forked(make_all).kill)
            ready = take_all()
        except OSError:
            ready = items
        yield ready


def shared_numbers(*numbers: int) -> memoryview:
    """Integers that this process and its forked copies can all read and change."""
    values = array("q", numbers)
    shared = memoryview(mmap(-1, len(values) * values.itemsize)).cast("q")
    shared[:] = values
    return shared


def can_fork() -> bool:
    """Forking beside other threads can deadlock, and spawning would run the user's script again."""
    return cores() > 1 and threading.active_count() == 1 and hasattr(os, "fork")


def _start(function: Callable[[Any], Any]) -> None:
    global _work
    _work = function
    _settle_in()


def _settle_in() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback of its own
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _do(item: Any) -> Any:
    return _work(item)
