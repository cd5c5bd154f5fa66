"""What the proxy does while it serves: run the user's program, or wait to be stopped."""

import os
import signal
import subprocess
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from urllib.parse import urlsplit

from tracer.errors import TracerError
from tracer.proxy.mounts import client_environment

_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def program_environment(url: str, more: Mapping[str, str] | None = None, keep: Collection[str] = ()) -> dict[str, str]:
    """Our own environment, with the base URLs pointed at `url`, except for the variables to `keep`."""
    pointed = {name: value for name, value in client_environment(url).items() if name not in keep}
    environment = {**os.environ, **pointed, **(more or {})}
    if not os.environ.get("ANTHROPIC_BASE_URL") and "ANTHROPIC_BASE_URL" in pointed:
        # Claude Code searches its tools by default, but may stop doing so behind a base URL that it does not know.
        environment.setdefault("ENABLE_TOOL_SEARCH", "true")
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        for name in ("NO_PROXY", "no_proxy"):
            bypassed = os.environ.get(name) or os.environ.get(name.swapcase())
            environment[name] = "*" if bypassed == "*" else ",".join(filter(None, (bypassed, urlsplit(url).hostname)))
    return environment


@contextmanager
def started(command: Sequence[str], environment: Mapping[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program on our own streams. While the block lasts, signals sent to us are its."""
    try:
        program = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise TracerError(f"Cannot run {command[0]}: {error.strerror}.") from error

    def pass_on(number: int, _: FrameType | None) -> None:
        # The terminal has already sent a key's signal to the whole foreground group.
        if signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _in_foreground():
            program.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield program
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def run_program(
    command: Sequence[str], url: str, more: Mapping[str, str] | None = None, keep: Collection[str] = ()
) -> int:
    """Run a program with its base URLs pointed at `url`. A negative status is the signal that ended it."""
    with started(command, program_environment(url, more, keep)) as program:
        return program.wait()


def _in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def exit_like(status: int) -> None:
    """End as the program did: with its status, or by its signal."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise SystemExit(status)


def stop_signal() -> threading.Event:
    """An event that SIGINT and SIGTERM set, in place of ending the process."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop
