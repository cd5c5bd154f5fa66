"""Starting a server for a benchmark, and watching what it uses."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

TRACER = [sys.executable, "-m", "tracer"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command: list, port: int, **environment: str):
    """Yields the process once it listens, and lets it shut down in its own way."""
    closed = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    process = psutil.Popen([*map(str, command)], env={**os.environ, **closed, **environment}, **quiet)
    try:
        for _ in range(3000):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None, f"{command} did not start"
            time.sleep(0.02)
        yield process
    finally:
        if process.poll() is None:
            process.send_signal(signal.SIGTERM)
        process.wait(120)


@contextmanager
def upstream():
    port = free_port()
    with serving([sys.executable, "-m", "benchmarks.load", "upstream", port], port):
        yield port


def tracer_proxy(port: int, upstream_port: int, db) -> list:
    return [*TRACER, "proxy", "--port", port, "--upstream", f"http://127.0.0.1:{upstream_port}", "--db", db]


def peak_megabytes(command: list, **options) -> float:
    """Of a command and its children together, with a shared page counted once. Watching it slows it down."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)]))
        time.sleep(0.005)
    return peak / 2**20


def cpu_seconds(process: psutil.Process) -> float:
    """Of all its threads and children."""
    return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])
