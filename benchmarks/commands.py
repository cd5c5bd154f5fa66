"""Each command on a small database and on one of 10,000 runs and a million calls, in starts of a bare interpreter.

The unit is `python -c "import pydantic, sqlite_utils"`, without sqlite-utils' optional numpy and pandas.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.processes import TRACER
from benchmarks.synthetic import synthetic_database
from tracer.text import table

UNIT = [sys.executable, "-c", "import sys; sys.modules.update(pandas=None, numpy=None); import pydantic, sqlite_utils"]
SIZES = {"10 runs": 10, "10,000 runs": 10_000}
CALLS_A_RUN = 100
SAMPLE = Path(__file__).parents[1] / "sample_traces" / "retry-loop.trace.jsonl"


def seconds(command: list, rounds: int = 5) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        done = subprocess.run([*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert done.returncode in (0, 1), done.stderr.decode()
        times.append(time.perf_counter() - start)
        if sum(times) > 5:
            break
    return min(times)


def measure(db: Path, runs: int) -> dict[str, float]:
    first, second, *_ = synthetic_database(db, runs, CALLS_A_RUN)

    def tracer(*arguments: object, rounds: int = 5) -> float:
        return seconds([*TRACER, *arguments, "--db", db], rounds)

    return {
        "--help": seconds([*TRACER, "--help"]),
        "ls": tracer("ls"),
        "ls --json": tracer("ls", "--json"),
        "ls --rule": tracer("ls", "--rule", "retry-loop"),
        "show": tracer("show", first),
        "show --ledger": tracer("show", first, "--ledger"),
        "check RUN": tracer("check", first),
        "check": tracer("check", "--json"),
        "diff": tracer("diff", first, second),
        "export": tracer("export", first),
        "stats": tracer("stats"),
        "import": tracer("import", SAMPLE, rounds=1),
        "search, first": tracer("search", "w1234", rounds=1),
        "search": tracer("search", "w1234"),
        "rm": tracer("rm", first, rounds=1),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        columns = {name: measure(Path(folder, f"{runs}.db"), runs) for name, runs in SIZES.items()}
    unit = seconds(UNIT, 20)
    rows = [[name, *(f"{column[name] / unit:.1f}" for column in columns.values())] for name in columns["10 runs"]]
    print(f"One unit is {unit * 1000:.0f} ms. The target for --help and ls is 2.")
    print(table(["", *SIZES], rows, SIZES))


if __name__ == "__main__":
    main()
