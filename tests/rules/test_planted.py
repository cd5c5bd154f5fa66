"""Faults planted in clean runs must be found, and planted polling and paging must not be."""

import copy
import gzip
import json
import random
import uuid

import pytest

from tests.support import SHARED, needs_shared
from tracer.formats import read_runs
from tracer.rules import Settings, check

RULES = Settings(select=("invented-id", "retry-loop", "context-flood"))
THINGS = ("order", "ticket", "invoice", "shipment", "patient", "device")
ERRORS = (
    lambda at, mark: f"Error: upstream refused the request at {at}",
    lambda at, mark: json.dumps({"error": "backend unavailable", "timestamp": at, "request_id": mark}),
    lambda at, mark: f"[{at}] ERROR could not reach the database (trace id {mark})",
    lambda at, mark: json.dumps({"ok": False, "code": 17, "meta": {"time": at, "ref": str(uuid.UUID(mark * 4))}}),
)
WAITING = (
    '{"status": "queued"}',
    '{"state": "RUNNING", "progress": 0}',
    "Still processing, try again soon.",
    "pending",
)


def exchange(chance, name, arguments, returns):
    call_id = f"call_{chance.getrandbits(48):x}"
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": returns}]},
    ]


def generated_runs(chance, count):
    """Each result lists records, and the next call opens one. Runs differ in their IDs, field names and format."""
    shapes = (
        lambda: f"REC-{chance.randrange(10**4, 10**5)}",
        lambda: f"rec_{chance.getrandbits(48):012x}",
        lambda: str(uuid.UUID(int=chance.getrandbits(128))),
        lambda: str(chance.randrange(10**8, 10**9)),
        lambda: "".join(chance.choices("ABCDEFGHJK", k=3) + chance.choices("23456789", k=4)),
    )
    for _ in range(count):
        new_id, as_json = chance.choice(shapes), chance.random() < 0.5
        field = chance.choice(("{}_id", "{}Id", "id", "{}_number", "{}"))
        ids = [new_id()]
        messages = [{"role": "user", "content": f"Please look into {ids[0]}."}]
        for _ in range(chance.randint(3, 8)):
            thing, passed, ids = chance.choice(THINGS), chance.choice(ids), [new_id() for _ in range(4)]
            text = json.dumps({"related": ids}) if as_json else "Related:\n" + "\n".join(f"- {each}" for each in ids)
            messages += exchange(
                chance, f"{chance.choice(('get', 'update'))}_{thing}", {field.format(thing): passed}, text
            )
        yield {"messages": [*messages, {"role": "assistant", "content": "Done."}]}


def blocks(conversation, kind):
    contents = (message["content"] for message in conversation["messages"] if isinstance(message["content"], list))
    return [block for content in contents for block in content if block["type"] == kind]


def insert(chance, conversation, calls):
    messages = conversation["messages"]
    place = chance.choice([place for place, message in enumerate(messages) if place and message["role"] == "assistant"])
    added = [message for call in calls for message in exchange(chance, *call)]
    messages[place:place] = added
    return {block["id"] for block in blocks({"messages": added}, "tool_use")}


def changed_id(chance, conversation):
    """Any argument that looks like a code, and that the model took from a result or from the user."""
    whole = json.dumps(conversation)
    choices = [
        (call, key)
        for call in blocks(conversation, "tool_use")
        for key, value in call["input"].items()
        if isinstance(value, str) and is_code(value) and whole.find(value) < whole.find(f'"{call["id"]}"')
    ]
    if not choices:
        return None
    call, key = chance.choice(choices)
    changed = value = call["input"][key]
    while changed in whole:
        place = chance.choice([place for place, character in enumerate(value) if character.isalnum()])
        changed = (
            value[:place] + chance.choice("0123456789" if value[place].isdigit() else "abcdef") + value[place + 1 :]
        )
        changed = value if changed.lower() in whole.lower() else changed
    call["input"][key] = changed
    return {call["id"]}


def is_code(value):
    is_date = value[:4].isdigit() and value[4:5] == "-"
    is_word = value.replace("_", "").replace("-", "").lstrip("#").isalnum()
    return len(value) >= 6 and is_word and sum(map(str.isdigit, value)) >= 2 and not is_date


def failing_call(chance, conversation):
    error, stamps_arguments = chance.choice(ERRORS), chance.random() < 0.3
    times = [f"2031-03-04T10:{minute:02}:{chance.randrange(60):02}Z" for minute in range(chance.randint(3, 6))]
    calls = [
        ("sync_ledger", {"timestamp": at} if stamps_arguments else {}, error(at, f"{chance.getrandbits(32):08x}"))
        for at in times
    ]
    return insert(chance, conversation, calls)


def cycle(chance, conversation):
    tools = ("list_queues", "reload_config", "get_health", "open_session")
    calls = [
        (name, {}, chance.choice(("[]", "ok", "Error: locked"))) for name in chance.sample(tools, chance.randint(2, 3))
    ]
    return insert(chance, conversation, calls * chance.randint(3, 4))


def huge_result(chance, conversation):
    rows = "\n".join(f"{row},north,widget,in stock" for row in range(chance.randint(5000, 7000)))
    return insert(chance, conversation, [("dump_table", {}, rows)])


def polling(chance, conversation):
    answers = [chance.choice(WAITING)] * chance.randint(3, 30) + ['{"status": "done"}']
    return insert(chance, conversation, [("get_report", {}, answer) for answer in answers])


def paging(chance, conversation):
    cursors = [f"c{chance.getrandbits(40):x}" for _ in range(chance.randint(3, 12))]
    by_number = chance.random() < 0.5
    calls = [
        ("list_rows", {"page": page} if by_number else {"cursor": cursor}, json.dumps({"rows": [page], "next": after}))
        for page, (cursor, after) in enumerate(zip([None, *cursors], [*cursors, None], strict=True))
    ]
    return insert(chance, conversation, calls)


FAULTS = {changed_id: "invented-id", failing_call: "retry-loop", cycle: "retry-loop", huge_result: "context-flood"}


def findings_in(conversations, path):
    path.write_text("\n".join(map(json.dumps, conversations)))
    return [[finding for finding in check(run, RULES) if finding.is_fault] for run in read_runs(path)]


@pytest.fixture(scope="module", params=["generated", pytest.param("real", marks=needs_shared)])
def clean_runs(request, tmp_path_factory):
    path, chance = tmp_path_factory.mktemp("clean") / "runs.jsonl", random.Random(3)
    if request.param == "generated":
        runs = list(generated_runs(chance, 100))
        assert not any(findings_in(runs, path))
        return runs
    files = sorted(SHARED.glob("benchmark/runs/*.gz"))
    runs = [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
    runs = chance.sample([run for run in runs if blocks(run, "tool_use")], 160)
    return [run for run, found in zip(runs, findings_in(runs, path), strict=True) if not found]


def plant_in(clean_runs, plant, path):
    """The planted calls of each run, with its findings."""
    chance = random.Random(plant.__name__)
    planted = [(calls, run) for run in copy.deepcopy(clean_runs) if (calls := plant(chance, run))]
    assert len(planted) >= 50
    return list(zip([calls for calls, _ in planted], findings_in([run for _, run in planted], path), strict=True))


@pytest.mark.parametrize("plant", FAULTS, ids=lambda plant: plant.__name__)
def test_planted_faults_are_found(clean_runs, plant, tmp_path):
    outcomes = plant_in(clean_runs[:50] if plant is huge_result else clean_runs, plant, tmp_path / "runs.jsonl")
    found = [any(f.rule == FAULTS[plant] and calls & set(f.calls) for f in findings) for calls, findings in outcomes]
    print(f"{plant.__name__}: {sum(found)} of {len(found)}")
    assert sum(found) >= 0.98 * len(found)


@pytest.mark.parametrize("plant", [polling, paging], ids=lambda plant: plant.__name__)
def test_planted_polling_and_paging_are_not_flagged(clean_runs, plant, tmp_path):
    assert [f.message for _, findings in plant_in(clean_runs, plant, tmp_path / "runs.jsonl") for f in findings] == []
