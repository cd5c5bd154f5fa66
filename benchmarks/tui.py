"""The TUI beside an empty Textual app, each a real process on a 160x50 pseudo-terminal: `python -m benchmarks.tui`."""

import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import psutil

from benchmarks.synthetic import synthetic_database, synthetic_run
from tracer.rules import Settings
from tracer.store import Store
from tracer.store.writer import pack

EMPTY_APP = """
from textual.app import App
from textual.widgets import Static

class Empty(App):
    def compose(self):
        yield Static("help")

Empty().run()
"""
ROUNDS, STEPS, CALLS, RUNS, HUGE_RESULTS = 5, 60, 20_000, 10_000, 6
KEY_GAP = 0.033
"""A held key repeats about this often."""


class Terminal:
    """A program on a pseudo-terminal, started and drawn."""

    def __init__(self, *arguments: object) -> None:
        self._screen, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 160, 0, 0))
        environment = {**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor"}
        environment = {name: value for name, value in environment.items() if name not in ("COLUMNS", "LINES")}
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        self._process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)
        self.wait_for("help")  # the last word of a first screen
        self.start_up = time.perf_counter() - started

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._screen)

    def wait_for(self, text: str) -> None:
        seen = b""
        while text.encode() not in seen:
            if not select.select([self._screen], [], [], 120)[0]:
                raise TimeoutError(f"{text!r} never appeared")
            seen = seen[-200:] + os.read(self._screen, 1 << 20)

    def press(self, key: str, step: int) -> float:
        """Seconds from the key to the frame that shows the step."""
        self.drain(KEY_GAP)
        started = time.perf_counter()
        os.write(self._screen, key.encode())
        self.wait_for(f"step {step:,} of")
        return time.perf_counter() - started

    def drain(self, seconds: float) -> None:
        while select.select([self._screen], [], [], seconds)[0]:
            os.read(self._screen, 1 << 20)

    def rest(self) -> None:
        """Until the work behind the screen is done."""
        process = psutil.Process(self._process.pid)
        used = -1.0
        while sum(process.cpu_times()[:2]) - used > 0.05:
            used = sum(process.cpu_times()[:2])
            self.drain(1)

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status")
        if status.exists():
            return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1000
        return psutil.Process(self._process.pid).memory_info().rss / 1e6


def view(database: Path, *run: str) -> Terminal:
    return Terminal("-m", "tracer", "view", "--db", database, *run)


def p95(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20, method="inclusive")[-1]


def report(what: str, seconds: float, base: float, target: float) -> None:
    print(f"{what:<52}{seconds * 1000:>8.1f} ms{seconds / base:>7.2f}x   target {target}x")


def report_memory(what: str, megabytes: float) -> None:
    print(f"{f'most memory, {what}':<52}{megabytes:>8.0f} MB           target 200 MB")


def start_ups(runs: Path, many: Path) -> None:
    programs = {
        "empty": lambda: Terminal("-c", EMPTY_APP),
        f"first screen, a run of {CALLS:,} calls": lambda: view(runs, "large"),
        f"first screen, a list of {RUNS:,} runs": lambda: view(many),
    }
    best, memory = dict.fromkeys(programs, float("inf")), 0.0
    for _ in range(ROUNDS):
        for name, start in programs.items():
            with start() as terminal:
                best[name], memory = min(best[name], terminal.start_up), max(memory, terminal.peak_megabytes())
    empty = best.pop("empty")
    print(f"{'first screen, an empty Textual app':<52}{empty * 1000:>8.1f} ms")
    for name, seconds in best.items():
        report(name, seconds, empty, 2)
    report_memory("a first screen", memory)


def steps(runs: Path, lengths: dict[str, int]) -> None:
    with view(runs, "small") as small, view(runs, "large") as large, view(runs, "huge") as huge:
        times: dict[str, list[float]] = {"small": [], "cold": [], "warm": [], "huge": []}

        def walk(name: str) -> None:
            """Back from the end of both runs, key by key in turn."""
            for back in range(1, STEPS + 1):
                times["small"].append(small.press("S", lengths["small"] - 1 - back))
                times[name].append(large.press("S", lengths["large"] - 1 - back))

        for name in ("cold", "warm"):
            for terminal, run in ((small, "small"), (large, "large")):
                terminal.rest()
                terminal.press("G", lengths[run] - 1)
                if name == "warm":
                    terminal.rest()
            walk(name)
        huge.press("jg", 0)
        huge.rest()
        for step in range(1, lengths["huge"] - 1):
            seconds = huge.press("s", step)
            if step >= 3 and step % 3 != 2:  # a call shows its result too
                times["huge"].append(seconds)
        huge.rest()
        base = p95(times["small"])
        print(f"{'a step on a run of 20 calls (p95)':<52}{base * 1000:>8.1f} ms")
        report(f"a step on {CALLS:,} calls, while IDs are indexed (p95)", p95(times["cold"]), base, 1.5)
        report(f"a step on {CALLS:,} calls, afterwards (p95)", p95(times["warm"]), base, 1.5)
        report("a step onto a 5 MB result (p95)", p95(times["huge"]), base, 3)
        for name, terminal in ((f"{CALLS:,} calls", large), (f"{HUGE_RESULTS} results of 5 MB", huge)):
            report_memory(name, terminal.peak_megabytes())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs, many = Path(folder, "runs.db"), Path(folder, "many.db")
        synthetic_database(many, RUNS, 10)
        store, lengths = Store(runs), {}
        sizes = {"small": (20, 200), "large": (CALLS, 200), "huge": (HUGE_RESULTS, 5_300_000)}
        for seed, (name, (calls, size)) in enumerate(sizes.items()):
            run = synthetic_run(calls, seed, name=name, result_bytes=size)
            store.write([pack(run, Settings.find().key)])
            lengths[name] = len(run.steps)
        store.close()
        start_ups(runs, many)
        steps(runs, lengths)


if __name__ == "__main__":
    main()
