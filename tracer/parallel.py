"""Spreading a large job over the cores."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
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

    def quietly() -> None:
        _settle_in()
        try:
            work()
        except Exception:
            sys.exit(1)

    process = get_context("fork").Process(target=quietly)
    process.start()
    return process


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
