"""What the proxy does while it serves: run the user's program, or wait to be stopped."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from types import FrameType

from tracer.errors import TracerError
from tracer.proxy.mounts import client_environment

_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def program_environment(url: str, more: Mapping[str, str] | None = None) -> dict[str, str]:
    """Our own environment, with the base URLs pointed at `url` and any HTTP proxy kept out of the way there."""
    environment = {**os.environ, **client_environment(url), **(more or {})}
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        for name in ("NO_PROXY", "no_proxy"):
            bypassed = os.environ.get(name) or os.environ.get(name.swapcase())
            environment[name] = bypassed if bypassed == "*" else ",".join(filter(None, (bypassed, "127.0.0.1")))
    return environment


def run_program(command: Sequence[str], url: str, more: Mapping[str, str] | None = None) -> int:
    """Run a program with its base URLs pointed at `url`. A negative status is the signal that ended it."""
    try:
        program = subprocess.Popen(command, env=program_environment(url, more), close_fds=False)
    except OSError as error:
        raise TracerError(f"Cannot run {command[0]}: {error.strerror}.") from error

    def pass_on(number: int, _: FrameType | None) -> None:
        # The terminal has already sent a key's signal to the whole foreground group.
        if signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _in_foreground():
            program.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        return program.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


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
