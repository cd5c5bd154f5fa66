"""Tools that are answered from the trace, so that a test does not repeat their side effects."""

import contextlib
import copy
import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from tracer.errors import TracerError
from tracer.model import Content, text_of
from tracer.replay.calls import Handed
from tracer.replay.engine import Engine
from tracer.text import one_line

EngineNow = Callable[[], Engine | None]
"""The engine, or `None` while the test records and the real tools have to run."""


class RecordedToolError(Exception):
    """What a tool raises where the recording has it fail. The message is the recorded result."""


def recorded_content(engine: Engine, handed: Handed | None, what: str) -> Content:
    result = None if handed is None else handed.call.result
    if handed is None or result is None:
        why = "the recorded model has no such call open" if handed is None else "the recording has no result for it"
        raise TracerError(engine.depart(f"The agent ran {one_line(what, 200)}, but {why}."))
    handed.started = handed.ran = handed.from_trace = True
    content: Content = engine.masks.translate(result.content)
    return content


def from_trace(tool: Any, name: str | None, raises: Callable[[str], Exception], engine_now: EngineNow) -> Any:
    """A stand-in for a function, or for one of the SDK's tool objects, with the same name and schema."""
    if hasattr(tool, "to_dict") and hasattr(tool, "call"):
        twin = copy.copy(tool)
        twin.call = _stand_in(tool.call, name or tool.name, raises, engine_now, parses=False)
        return twin
    returns = inspect.signature(tool).return_annotation
    parses = returns not in (str, "str", inspect.Signature.empty)
    return _stand_in(tool, name or tool.__name__, raises, engine_now, parses=parses)


def _stand_in(
    function: Callable[..., Any], name: str, raises: Callable[[str], Exception], engine_now: EngineNow, *, parses: bool
) -> Callable[..., Any]:
    signature = inspect.signature(function)

    def answer(engine: Engine, given: Mapping[str, Any]) -> Any:
        handed = engine.calls.start(name, given)
        spelled = ", ".join(f"{key}={value!r}" for key, value in given.items())
        content = recorded_content(engine, handed, f"{name}({spelled})")
        assert handed is not None and handed.call.result is not None
        if handed.call.result.is_error or handed.call.failed:
            raise raises(text_of(content))
        if not isinstance(content, str) and all(block.get("type") == "text" for block in content):
            content = text_of(content)
        if parses and isinstance(content, str):
            with contextlib.suppress(ValueError):
                return json.loads(content)
        return content

    @functools.wraps(function)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        engine = engine_now()
        return answer(engine, signature.bind(*args, **kwargs).arguments) if engine else function(*args, **kwargs)

    @functools.wraps(function)
    async def async_stand_in(*args: Any, **kwargs: Any) -> Any:
        return stand_in(*args, **kwargs) if engine_now() else await function(*args, **kwargs)

    return async_stand_in if inspect.iscoroutinefunction(function) else stand_in
