"""The provenance index and its three rules on a long run: their size, and the cost of a call early and late.

python -m benchmarks.provenance
"""

import gc
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.check import MOST_GROWTH, SIZES, write_run
from tracer.formats import read_runs
from tracer.model import Call, Run
from tracer.rules import Checker, Settings

RULES = Settings(select=("invented-id", "retry-loop", "ignored-result"))
MOST_SLOWDOWN = 2
ROUNDS = 3


def timed(run: Run) -> tuple[float, list[float]]:
    """CPU seconds for the whole run, and the time that each call took to judge."""
    checker, calls = Checker(RULES), []
    started = time.process_time()
    for step in run.steps:
        before = time.perf_counter()
        checker.feed(step)
        if isinstance(step, Call):
            calls.append(time.perf_counter() - before)
    return time.process_time() - started, calls


def megabytes(run: Run) -> float:
    tracemalloc.start()
    checker = Checker(RULES)
    for step in run.steps:
        checker.feed(step)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = [next(read_runs(write_run(Path(folder), calls, invented=0.1)[0])) for calls in SIZES]
    gc.freeze()
    rounds = [[timed(run) for run in runs] for _ in range(ROUNDS)]
    seconds = [min(each[place][0] for each in rounds) for place in range(len(runs))]
    sizes = [megabytes(run) for run in runs]
    for run, cpu, size in zip(runs, seconds, sizes, strict=True):
        print(f"{run.call_count:,} calls with 2 KB results, a tenth invented: CPU {cpu:.2f} s, {size:.1f} MB")
    growth = f"time {seconds[1] / seconds[0]:.1f}, memory {sizes[1] / sizes[0]:.1f}"
    print(f"ten times the calls: {growth} times (target at most {MOST_GROWTH})")
    early, late = (min(statistics.median(each[1][1][turn - 10 : turn + 10]) for each in rounds) for turn in (20, 2000))
    print(f"a call at turn 2,000 costs {late / early:.2f} times one at turn 20 (target at most {MOST_SLOWDOWN})")


if __name__ == "__main__":
    main()
