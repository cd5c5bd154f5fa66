"""Spreading a large job over the cores."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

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
    # Forking beside other threads can deadlock, and spawning would run the user's script again.
    if not large or cores() < 2 or threading.active_count() > 1 or not hasattr(os, "fork"):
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


def _start(function: Callable[[Any], Any]) -> None:
    global _work
    _work = function
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback of its own


def _do(item: Any) -> Any:
    return _work(item)
