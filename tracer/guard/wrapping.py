"""Putting the check in front of a tool, for a loop that is not ours."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from anthropic.lib.tools import ToolError

from tracer.errors import TracerError
from tracer.guard.checkpoint import Checkpoint
from tracer.guard.runners import AsyncRunner, Runner, is_async
from tracer.guard.verdicts import Denied

Timer = Callable[[str], AbstractContextManager[None]]


def wrap_tool(tool: Any, checkpoint: Checkpoint, timed: Timer) -> Any:
    """A tool like the given one. An SDK tool reports a denial to the model, and a function raises `Denied`."""
    if isinstance(tool, Mapping):  # a definition alone: nothing here runs it
        return tool
    if hasattr(tool, "to_dict") and hasattr(tool, "call") and not hasattr(tool, "toolset_name"):
        guarded = copy.copy(tool)
        guarded.call = _checked(tool.name, tool.call, is_async(tool.call), checkpoint, timed, for_runner=True)
        return guarded
    if not (callable(tool) and hasattr(tool, "__name__")):
        raise TracerError(f"guard() takes functions and the SDK's tool objects, not {type(tool).__name__}.")
    signature = inspect.signature(tool)
    run = _checked(tool.__name__, lambda given: tool(**given), is_async(tool), checkpoint, timed, for_runner=False)

    def by_name(positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        return {**signature.bind_partial(*positional).arguments, **named}

    def function(*positional: Any, **named: Any) -> Any:
        return run(by_name(positional, named))

    async def coroutine(*positional: Any, **named: Any) -> Any:
        return await run(by_name(positional, named))

    return functools.wraps(tool)(coroutine if is_async(tool) else function)


def _checked(
    name: str, run: Callable[[Any], Any], awaits: bool, checkpoint: Checkpoint, timed: Timer, *, for_runner: bool
) -> Callable[[Any], Any]:
    async def coroutine(given: Any) -> Any:
        try:
            call, arguments = await checkpoint.check(None, name, given, AsyncRunner() if awaits else Runner())
        except Denied as denied:
            if for_runner:
                raise ToolError(denied.text) from None
            raise
        with timed(call.id):
            return await run(arguments) if awaits else run(arguments)

    return coroutine if awaits else lambda given: Runner.finish(coroutine(given))
