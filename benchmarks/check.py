"""`tracer check` with all rules on one long run: how it scales, and how it compares with the linter tracelint.

python -m benchmarks.check [path of tracelint, installed in an environment of its own]
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from itertools import product
from operator import truediv
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from benchmarks.processes import TRACER, peak_megabytes

SIZES = {2000: 2, 20_000: 20}
"""Calls, and how many times as fast as the peer we must be."""
SHAPES = {"JSON": 5, "mixed": 3, "plain-text": 0}
"""How many results in five are JSON. The peer's cost depends on it."""
MOST_GROWTH = 12
PEER_CAP_S = 120
ROUNDS = 5
TOOLS = ("lookup_order", "read_invoice", "track_parcel", "send_receipt")
SCHEMA = {"type": "object", "properties": {"record_id": {"type": "string"}}, "required": ["record_id"]}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def write_run(folder: Path, calls: int, invented: float, shape: str = "JSON") -> tuple[Path, Path]:
    """The same run in OpenAI's message shape for each tool. Every 2 KB result hands out the next call's ID."""
    chance = random.Random(calls)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(3, 9))) for _ in range(5000)]
    record = "rec_00000001"
    messages = [{"role": "user", "content": f"Follow the trail from {record}."}]
    for number in range(calls):
        passed = f"rec_{chance.getrandbits(32):08x}" if chance.random() < invented else record
        function = {"name": chance.choice(TOOLS), "arguments": json.dumps({"record_id": passed})}
        record = f"rec_{chance.getrandbits(32):08x}"
        items = [
            {"sku": f"SKU-{chance.getrandbits(24)}", "note": " ".join(chance.choices(words, k=24))} for _ in range(10)
        ]
        lines = [f"next: {record}", *(f"{item['sku']} {item['note']}" for item in items)]
        content = json.dumps({"next": record, "items": items}) if number % 5 < SHAPES[shape] else "\n".join(lines)
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": f"call_{number}", "content": content},
        ]
    messages.append({"role": "assistant", "content": "That is the end of the trail."})
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
    ours, theirs = (folder / f"{name}-{calls}-{invented}.json" for name in ("ours", "theirs"))
    ours.write_text(json.dumps({"model": "gpt-4o", "tools": tools, "messages": messages}))
    theirs.write_text(json.dumps(messages))
    return ours, theirs


def measure(command: list, folder: Path) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    cap = threading.Timer(PEER_CAP_S, process.kill)
    cap.start()
    _, status, usage = os.wait4(process.pid, 0)
    cap.cancel()
    process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - started
    assert process.returncode in (0, 1) or seconds >= PEER_CAP_S, f"{command} failed"
    return Cost(seconds, usage.ru_utime + usage.ru_stime)


def compare(folder: Path, peer: str | None, calls: int, invented: float, shape: str) -> tuple[float, ...]:
    """Prints the times, and gives ours with our memory. The two take turns, so that both meet the same machine."""
    our_file, their_file = write_run(folder, calls, invented, shape)
    command = [*TRACER, "check", "--json", "--db", "none.db", our_file]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(measure(command, folder))
        if peer and not (theirs and theirs[0].seconds >= PEER_CAP_S):
            theirs.append(measure([peer, "check", "--format", "openai", "--tools", "tools.json", their_file], folder))
    cost, megabytes = median_low(ours), peak_megabytes(command, cwd=folder)
    print(f"  {calls:,} calls: {cost.seconds:.2f} s, CPU {cost.cpu_seconds:.2f} s, {megabytes:.0f} MB")
    if theirs:
        other = median_low(theirs)
        capped = " (stopped at the cap)" * (other.seconds >= PEER_CAP_S)
        print(f"    tracelint {other.seconds:.1f} s{capped}, CPU {other.cpu_seconds:.1f} s")
        print(f"    tracer is {other.seconds / cost.seconds:.1f} times as fast (target {SIZES[calls]})")
    return *cost, megabytes


def main() -> None:
    peer = sys.argv[1] if len(sys.argv) > 1 else shutil.which("tracelint")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tools.json").write_text(json.dumps({"tools": {name: {"schema": SCHEMA} for name in TOOLS}}))
        for shape, invented in product(SHAPES, (0, 0.1)):
            print(f"{shape} results, {invented:.0%} of the IDs invented")
            small, large = (compare(folder, peer, calls, invented, shape) for calls in SIZES)
            growth = "time {:.1f}, CPU {:.1f}, memory {:.1f}".format(*map(truediv, large, small))
            print(f"  ten times the calls: {growth} times (target at most {MOST_GROWTH})")
    if not peer:
        print("tracelint was not found, so there is no comparison.")


if __name__ == "__main__":
    main()
