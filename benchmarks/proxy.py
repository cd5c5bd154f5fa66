"""What recording costs an agent, beside no proxy, a bare relay, mitmproxy and claude-tap.

    python -m benchmarks.proxy --mitmdump PATH --claude-tap PATH

Install each peer in an environment of its own. One that is not given is left out.
"""

import argparse
import asyncio
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing, nullcontext
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.load import agent_loop, requests
from benchmarks.processes import cpu_seconds, free_port, serving, tracer_proxy, upstream
from tracer.text import table

LOADS = {
    "200 turns, streamed": (1, 200, True),
    "200 turns, whole": (1, 200, False),
    "16 agents of 30 turns": (16, 30, True),
}
PEERS = ("mitmproxy", "claude-tap")
_WARM_UP = 3


def commands(options, port: int, upstream_port: int, file: Path) -> dict:
    url = f"http://127.0.0.1:{upstream_port}"
    settings = ("onboarding=false", "stream_large_bodies=1", "store_streamed_bodies=true")
    mitmproxy = f"-q --mode reverse:{url} --listen-host 127.0.0.1 -p {port} " + " ".join(f"--set {s}" for s in settings)
    tap = f"--tap-no-launch --tap-no-live --tap-no-open --tap-host 127.0.0.1 --tap-port {port} --tap-target {url}"
    return {
        "no proxy": None,
        "relay": [sys.executable, "-m", "benchmarks.load", "relay", port, upstream_port],
        **({"mitmproxy": [options.mitmdump, *mitmproxy.split(), "-w", file]} if options.mitmdump else {}),
        **({"claude-tap": [options.claude_tap, *tap.split()]} if options.claude_tap else {}),
        "tracer": tracer_proxy(port, upstream_port, file),
    }


async def play(port: int, agents: list) -> list:
    return [
        timing for timings in await asyncio.gather(*(agent_loop(port, each) for each in agents)) for timing in timings
    ]


def stored_after(file: Path, turns: int) -> float:
    start = time.perf_counter()
    with closing(sqlite3.connect(file)) as connection:
        while connection.execute("SELECT sum(turns) FROM runs").fetchone()[0] < turns:
            assert time.perf_counter() - start < 30, "turns were lost"
            time.sleep(0.01)
    return time.perf_counter() - start


def measure(name: str, options, upstream_port: int, agents: list) -> dict:
    """One load through a fresh process. CPU runs from after a warm-up until a second after all is stored."""
    with tempfile.TemporaryDirectory() as folder:
        port, file = free_port(), Path(folder, "recording")
        command = commands(options, port, upstream_port, file)[name]
        with serving(command, port, CLOUDTAP_DB=str(file)) if command else nullcontext() as process:
            port = port if command else upstream_port
            uvloop.run(play(port, [list(requests(999, _WARM_UP, True))]))
            time.sleep(1.5 * bool(command))
            cpu, start = cpu_seconds(process) if process else 0, time.perf_counter()
            timings = uvloop.run(play(port, agents))
            figures = {
                "per second": len(timings) / (time.perf_counter() - start),
                "median ms": median(each.whole for each in timings) * 1000,
                "p99 ms": sorted(each.whole for each in timings)[len(timings) * 99 // 100] * 1000,
                "first byte ms": median(each.first_byte for each in timings) * 1000,
            }
            if name == "tracer":
                figures["stored after s"] = stored_after(file, len(timings) + _WARM_UP)
            if process:
                time.sleep(1)
                figures |= {"CPU s": cpu_seconds(process) - cpu, "memory MB": process.memory_info().rss / 1e6}
        return figures | {"disk MB": sum(each.stat().st_size for each in Path(folder).rglob("*")) / 1e6}


def verdicts(load: str, figures: dict) -> list[str]:
    ours, floor, peers = figures["tracer"], figures["no proxy"], [figures[name] for name in PEERS if name in figures]
    if not peers:
        return []

    def added(figure: str) -> float:
        return (ours[figure] - floor[figure]) / min(peer[figure] - floor[figure] for peer in peers)

    lines = [f"disk: {ours['disk MB'] / min(peer['disk MB'] for peer in peers):.3f} of the best peer's (target 0.125)"]
    if LOADS[load][0] > 1:
        rate = ours["per second"] / max(peer["per second"] for peer in peers)
        return [f"requests a second: {rate:.2f} times the best peer's (target 2)", *lines]
    return [
        f"added median latency: {added('median ms'):.2f} of the best peer's (target 0.5)",
        f"added time to first byte: {added('first byte ms'):.2f} of the best peer's (target 0.5)",
        *(
            f"CPU: {ours['CPU s'] / figures[name]['CPU s']:.2f} of {name}'s (target {target})"
            for name, target in zip(PEERS, (1, 0.5), strict=True)
            if name in figures
        ),
        *lines,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mitmdump")
    parser.add_argument("--claude-tap")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with upstream() as upstream_port:
        for load, (count, turns, stream) in LOADS.items():
            agents = [list(requests(agent, turns, stream)) for agent in range(count)]
            uvloop.run(play(upstream_port, agents))
            rounds = defaultdict(list)
            for _ in range(options.rounds):
                for name in commands(options, 0, 0, Path()):
                    rounds[name].append(measure(name, options, upstream_port, agents))
            figures = {name: {key: median(r[key] for r in each) for key in each[0]} for name, each in rounds.items()}
            columns = list(figures["tracer"])
            rows = [
                [name, *(f"{row[key]:.2f}" if key in row else "" for key in columns)] for name, row in figures.items()
            ]
            print(f"\n{load} (median of {options.rounds} rounds)", table(["", *columns], rows, columns), sep="\n")
            print(*verdicts(load, figures), sep="\n", flush=True)


if __name__ == "__main__":
    main()
