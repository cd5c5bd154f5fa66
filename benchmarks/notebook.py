"""The calls frame against `pandas.read_sql`, and showing a long run against a short one."""

import argparse
import json
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pandas as pd

import tracer
from benchmarks.synthetic import synthetic_database


def compare(title: str, ours: Callable[[], object], baseline: Callable[[], object], rounds: int) -> None:
    """Best of `rounds`, interleaved, in CPU time."""
    best = [float("inf")] * 2
    for _ in range(rounds):
        for place, job in enumerate((ours, baseline)):
            started = time.process_time()
            job()
            best[place] = min(best[place], time.process_time() - started)
    print(
        f"{title}: {best[0] * 1000:,.1f} ms against {best[1] * 1000:,.1f} ms, ratio {best[0] / best[1]:.2f} (target 2)"
    )


def read_sql(path: Path) -> pd.DataFrame:
    with closing(sqlite3.connect(path)) as connection:
        return pd.read_sql("SELECT * FROM calls", connection)


def show(path: Path, name: str) -> None:
    """The kernel's work for the first screen. The chart is left out, since only the short run would draw it."""
    run = tracer.load(name, db=path)
    run._repr_mimebundle_()
    stepper = run.stepper
    json.dumps(stepper.get_state())
    stepper._inspector.detail(stepper.step)
    stepper.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="rows in the frame")
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as folder:
        many, two = Path(folder, "many.db"), Path(folder, "two.db")
        synthetic_database(many, calls // 100, 100)
        assert len(tracer.open(many).frame("calls")) == calls // 100 * 100
        title = f"frame of {calls:,} calls, against pandas.read_sql"
        compare(title, lambda: tracer.open(many).frame("calls"), lambda: read_sql(many), rounds=2)
        synthetic_database(two, 1, 20_000, name="long")
        synthetic_database(two, 1, 20, name="short")
        compare("showing 20,000 calls, against 20", lambda: show(two, "long"), lambda: show(two, "short"), rounds=20)


if __name__ == "__main__":
    main()
