"""Spreading a large job over the cores."""

import gc
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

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
    with _workers(cores(), function) as pool:
        pending: deque[Future[Out]] = deque()
        for item in items:
            pending.append(pool.submit(_do, item))
            if len(pending) > 4 * cores():  # bounds the results held in memory
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def meanwhile(work: Callable[[], Out], *, large: bool) -> Iterator[Callable[[], Out]]:
    """Gives a function for the work's result. A `large` job starts at once on another core, forked as above."""
    if not (large and can_fork()):
        yield work
        return
    with _workers(1, lambda _: work()) as pool:
        yield pool.submit(_do, None).result


def can_fork() -> bool:
    """Forking beside other threads can deadlock, and spawning would run the user's script again."""
    return cores() > 1 and threading.active_count() == 1 and hasattr(os, "fork")


@contextmanager
def _workers(count: int, function: Callable[[Any], Any]) -> Iterator["Executor"]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(count, get_context("fork"), _start, (function,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[Any], Any]) -> None:
    global _work
    _work = function
    gc.freeze()  # collecting what the parent made would copy all of it, and could close its database
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback of its own
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _do(item: Any) -> Any:
    return _work(item)
