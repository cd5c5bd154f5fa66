"""`tracer import` of a 100 MB Claude Code transcript, against `json.loads` over its lines.

The transcript is generated: a session that reads, searches and edits Python's standard library. With `--like FILE`,
it is that real transcript over and over instead, under fresh ids.
"""

import argparse
import json
import os
import random
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.processes import TRACER, peak_megabytes

MOST_TIMES = 6
MOST_MEGABYTES = 300


def generated() -> Iterator[str]:
    chance = random.Random(1)
    library = Path(os.__file__).parent
    sources = {str(path): path.read_text(errors="replace").splitlines() for path in sorted(library.glob("*.py"))}
    sources = {path: lines for path, lines in sources.items() if len(lines) > 300}
    parent, clock = None, datetime(2026, 1, 1, tzinfo=UTC)

    def row(kind, message, **fields):
        nonlocal parent, clock
        before, parent = parent, str(uuid.UUID(int=chance.getrandbits(128)))
        clock += timedelta(seconds=chance.uniform(0.1, 4))
        common = {"isSidechain": False, "userType": "external", "cwd": str(library), "version": "2.1.150"}
        place = {"sessionId": "64f42b5c-0000-4e5f-9ec1-aae47ca0f4c8", "gitBranch": "main", "uuid": parent}
        said = {"type": kind, "message": {"role": kind, **message}, "timestamp": clock.isoformat()}
        return json.dumps({"parentUuid": before, **common, **place, **said, **fields})

    for turn in count():
        path = chance.choice(list(sources))
        start = chance.randrange(len(sources[path]) - 200)
        lines = sources[path][start : start + min(200, 2 + int(chance.expovariate(1 / 55)))]
        text = "\n".join(lines)
        if turn % 20 == 0:
            yield row("user", {"content": f"Now tidy up {path}."}, isCompactSummary=turn % 200 == 180)
        name, arguments, output = chance.choice(
            [
                (
                    "Read",
                    {"file_path": path, "offset": start},
                    "\n".join(map("{0[0]}\t{0[1]}".format, enumerate(lines))),
                ),
                ("Bash", {"command": f"sed -n {start},+{len(lines)}p {path}", "description": "Show the lines"}, text),
                ("Edit", {"file_path": path, "old_string": text[:400], "new_string": text[-400:]}, "File updated."),
            ]
        )
        call = {"type": "tool_use", "id": f"toolu_{chance.getrandbits(96):024x}", "name": name, "input": arguments}
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": len(output) // 4,
            "cache_read_input_tokens": 20_000 + turn % 200 * 700,
            "cache_creation": {"ephemeral_5m_input_tokens": len(output) // 4, "ephemeral_1h_input_tokens": 0},
            "output_tokens": chance.randrange(50, 400),
            "service_tier": "standard",
        }
        answer = {"id": f"msg_{chance.getrandbits(96):024x}", "model": "claude-sonnet-4-5-20250929", "usage": usage}
        for block in ({"type": "text", "text": f"Next I will look at line {start} of {path}."}, call):
            yield row("assistant", {**answer, "content": [block], "stop_reason": None}, requestId=f"req_{turn}")
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        yield row("user", {"content": [result]}, toolUseResult={"filePath": path, "content": text})


def repeated(sample: Path) -> Iterator[str]:
    text = sample.read_text(encoding="utf-8")
    ids = re.compile(r'((?:"uuid"|Uuid"): ?"|"msg_|"toolu_)')
    for copy in count():
        yield from filter(None, ids.sub(rf"\g<1>{copy}x", text).split("\n"))


def parse(path: Path) -> float:
    start = time.perf_counter()
    with path.open("rb") as lines:
        for line in lines:
            json.loads(line)
    return time.perf_counter() - start


def run_import(path: Path, db: Path, *options: str) -> float:
    """Seconds of the whole command, with its start-up, checking and writing."""
    start = time.perf_counter()
    subprocess.run([*TRACER, "import", path, "--db", db, *options], stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def write_transcript(path: Path, megabytes: float, like: Path | None = None) -> None:
    with path.open("wb") as file:
        for line in generated() if like is None else repeated(like):
            if file.tell() > megabytes * 10**6:
                break
            file.write(line.encode() + b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--like", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "session.jsonl")
        write_transcript(path, options.megabytes, options.like)
        rounds = [
            (
                parse(path),
                run_import(path, db := Path(folder, f"{number}.db")),
                run_import(path, Path(folder, f"{number}-unchecked.db"), "--no-check"),
                run_import(path, db),
            )
            for number in range(options.rounds)
        ]
        megabytes = peak_megabytes([*TRACER, "import", path, "--db", Path(folder, "watched.db")])
    floor, seconds, unchecked, again = map(median, zip(*rounds, strict=True))
    print(f"json.loads    {floor:6.2f} s")
    print(f"import        {seconds:6.2f} s  {seconds / floor:5.1f} times (target {MOST_TIMES})")
    print(f"  --no-check  {unchecked:6.2f} s  {unchecked / floor:5.1f} times")
    print(f"import again  {again:6.2f} s  {again / floor:5.1f} times")
    print(f"peak memory   {megabytes:6.0f} MB (target {MOST_MEGABYTES})")


if __name__ == "__main__":
    main()
