"""Seeing exceptions on their way, which Python's profile hook does not show."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

OnRaise = Callable[[FrameType, BaseException], None]
"""Called for each function that an exception reaches, whether or not it is caught there."""

if sys.version_info >= (3, 12):

    @contextlib.contextmanager
    def seeing_exceptions(on_raise: OnRaise) -> Iterator[None]:
        monitoring, event = sys.monitoring, sys.monitoring.events.RAISE
        # The other ids are meant for debuggers, coverage tools, profilers and optimisers.
        tool = next((each for each in (3, 4) if monitoring.get_tool(each) is None), None)
        if tool is None:
            yield
            return
        monitoring.use_tool_id(tool, "tracer")
        monitoring.register_callback(tool, event, lambda code, offset, error: on_raise(sys._getframe(1), error))
        monitoring.set_events(tool, event)
        try:
            yield
        finally:
            monitoring.set_events(tool, 0)
            monitoring.register_callback(tool, event, None)
            monitoring.free_tool_id(tool)

else:

    @contextlib.contextmanager
    def seeing_exceptions(on_raise: OnRaise) -> Iterator[None]:
        """Sees nothing under a debugger or a coverage tool, which has the trace hook."""
        if sys.gettrace() is not None:
            yield
            return
        is_over = False

        def on_event(frame: FrameType, event: str, value: Any) -> Any:
            frame.f_trace_lines = False
            if is_over and sys.gettrace() is on_event:  # each thread has to remove its own hook
                sys.settrace(None)
            elif event == "exception" and not is_over:
                on_raise(frame, value[1])
            return on_event

        in_threads = threading.gettrace()
        threading.settrace(on_event)
        sys.settrace(on_event)
        try:
            yield
        finally:
            is_over = True
            threading.settrace(in_threads)
