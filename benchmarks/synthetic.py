"""Large runs and databases for benchmarks. They are made by the real builder and writer, from a seed."""

import json
import random
from pathlib import Path

from tracer.model import Run, Usage
from tracer.record.builder import RunBuilder
from tracer.rules import Settings, check
from tracer.store import Store
from tracer.store.schema import LAST_PLACE, SHIFT
from tracer.store.writer import pack
from tracer.wire import ANTHROPIC, Reply

MODEL = "claude-sonnet-4-5"
START = 1_790_000_000
TOOLS = ("lookup_order", "read_file", "search_docs", "list_invoices", "track_parcel")


def synthetic_run(calls: int, seed: int = 0, *, name: str = "synthetic", result_bytes: int = 200) -> Run:
    """A checked run with one call per turn. Each result hands out the next call's ID; one in twelve is an error."""
    chance = random.Random(seed)
    builder = RunBuilder(Run(id=f"{chance.getrandbits(48):012x}", name=name, source="synthetic"))
    schema = {"type": "object", "properties": {"id": {"type": "string", "description": "The record to read."}}}
    tools = [{"name": tool, "description": f"Calls the {tool} service.", "input_schema": schema} for tool in TOOLS]
    params = {"model": MODEL, "system": "You answer questions about orders.", "tools": tools}
    builder.now = START + seed * 3600
    builder.configure(ANTHROPIC.read_params(params))
    record, context = "rec_00000001", 400
    message = {"role": "user", "content": f"Follow the trail from {record}."}
    for number in range(calls + 1):
        builder.extend([ANTHROPIC.read_message(message)])
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": chance.choice(TOOLS), "input": {"id": record}}
        content = [use] if number < calls else [{"type": "text", "text": "That is the end of the trail."}]
        usage = Usage(input_tokens=context, output_tokens=30, cost_usd=context * 3e-6 + 4.5e-4)
        reply = Reply(content=content, messages=[{"role": "assistant", "content": content}], model=MODEL, usage=usage)
        reply.stop_reason = "tool_use" if number < calls else "end_turn"
        builder.turn(ANTHROPIC, builder.request(ANTHROPIC, params), reply, duration_ms=chance.uniform(400, 2000))
        builder.now += chance.uniform(0.01, 0.5)
        failed = chance.random() < 1 / 12
        record = record if failed else f"rec_{chance.getrandbits(32):08x}"
        note = " ".join(f"w{chance.getrandbits(12)}" for _ in range(result_bytes // 6))
        text = "Error: the service timed out; try another." if failed else json.dumps({"next": record, "note": note})
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": text, "is_error": failed}
        message, context = {"role": "user", "content": [result]}, context + 30 + len(text) // 4
    run = builder.finish()
    run.findings = check(run, Settings.find())
    return run


def synthetic_database(path: Path, runs: int, calls: int, *, distinct: int = 20, name: str = "synthetic") -> list[str]:
    """Add `runs` runs of `calls` calls and give their ids. Beyond the first `distinct`, they are copies made in SQL."""
    store = Store(path)
    originals = [synthetic_run(calls, calls + seed, name=name) for seed in range(min(runs, distinct))]
    store.write(pack(run, Settings.find().key) for run in originals)
    ids = [run.id for run in originals]
    with store.writing() as connection:
        for copy in range(len(originals), runs):
            ids.append(f"{ids[copy % distinct][:5]}{copy:07x}")
            _copy(connection, ids[copy % distinct], ids[-1], later=copy * 60)
    store.close()
    return ids


def _copy(connection, source_id: str, new_id: str, later: float) -> None:
    def duplicate(table: str, where: str, **changed: str) -> int:
        columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
        values = ", ".join(changed.get(column, column) for column in columns)
        return connection.execute(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {where}").lastrowid

    (old,) = connection.execute("SELECT number FROM run_rows WHERE id = ?", (source_id,)).fetchone()
    times = {column: f"{column} + {later}" for column in ("started_at", "ended_at", "sort_at", "at")}
    new = duplicate("run_rows", f"number = {old}", number="NULL", id=f"'{new_id}'", **times)
    places = f"place BETWEEN {old << SHIFT} AND {(old << SHIFT) + LAST_PLACE}"
    for table in ("step_rows", "message_rows"):
        duplicate(table, places, place=f"place + {(new - old) << SHIFT}", **times)
    for table in ("finding_rows", "content_uses"):
        duplicate(table, f"run = {old}", run=str(new))
