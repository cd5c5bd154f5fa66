"""The two ways to run logic that is written once, as a coroutine: on an event loop, or with no loop at all."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

T = TypeVar("T")
Job = Coroutine[Any, Any, T]


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


class Runner:
    """Nothing here suspends, so `finish` can run a coroutine that awaits only this, even inside a notebook's loop."""

    @staticmethod
    def finish(job: Job[T]) -> T:
        try:
            job.send(None)
        except StopIteration as done:
            return cast(T, done.value)
        raise RuntimeError("synchronous logic tried to wait for an event loop")

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        value = function(*arguments)
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError("an async function needs an async client")
        return value

    async def together(self, jobs: list[Job[None]]) -> None:
        if len(jobs) == 1:
            return await jobs[0]
        with ThreadPoolExecutor(len(jobs) or 1) as pool:
            for future in [pool.submit(contextvars.copy_context().run, self.finish, job) for job in jobs]:
                future.result()
        return None


class AsyncRunner(Runner):
    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        value = function(*arguments) if is_async(function) else await asyncio.to_thread(function, *arguments)
        return await value if inspect.isawaitable(value) else value

    async def together(self, jobs: list[Job[None]]) -> None:
        await asyncio.gather(*jobs)
