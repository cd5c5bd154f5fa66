"""A damaged file is refused with a `TracerError`, or gives runs that all of the program can use.

The default is a quick, seeded pass. For a longer one, set TRACER_FUZZ to the number of examples.
"""

import copy
import io
import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.formats.samples import DOCUMENTS, lines, load, recorded, text_of
from tracer.analysis.detail import detail
from tracer.api.exporting import TABLES, store_of
from tracer.errors import TracerError
from tracer.formats import conversation, parquet, trace
from tracer.formats.otel.exporting import json_line
from tracer.rules import Settings, check
from tracer.wire import request_body

fuzzing = settings(max_examples=int(os.environ.get("TRACER_FUZZ", 25)), suppress_health_check=list(HealthCheck))
SEEDS = {kind: make() for kind, make in DOCUMENTS.items()} | {"otlp": [json.loads(json_line([recorded()]))]}
ODD = [None, True, 0, -1, 3, 2**70, 1.5, float("nan"), float("inf"), "", "x", "\ud83d", "\x1a", "\x1a9.9", "{", "[1]"]
ODD += [[], [None], ["x"], [{}], [[]], {}, {"type": []}, {"type": "tool_use"}, [{"type": "tool_result"}], ...]
SETTINGS = Settings()


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from places(each, (*path, key))


def damaged(documents, path, value):
    """`...` removes what is at the path."""
    holder = documents = copy.deepcopy(documents)
    for key in path[:-1]:
        holder = holder[key]
    if value is ...:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return documents


def use_fully(tmp_path, content):
    try:
        runs = load(tmp_path, content)
    except TracerError:
        return
    for run in runs:
        run.findings = check(run, SETTINGS)
        assert [each.message for each in run.findings if each.rule == "rule-crash"] == []
    store = store_of(runs)
    stored = [store.load(run.id) for run in runs]
    for run in stored:
        for step in run.steps:
            detail(run, step)
        for turn in run.turns:
            request_body(run, turn)
    list(conversation.write(stored))
    json_line(stored)
    for table in TABLES:
        parquet.write(store, table, [run.id for run in runs], io.BytesIO())
    assert not runs or len(load(tmp_path, b"".join(trace.write(stored)))) == len(runs)


@pytest.mark.parametrize("kind", SEEDS)
@fuzzing
@given(data=st.data())
def test_a_changed_field(kind, tmp_path, data):
    path = data.draw(st.sampled_from(list(places(SEEDS[kind]))))
    use_fully(tmp_path, lines(damaged(SEEDS[kind], path, data.draw(st.sampled_from(ODD)))))


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("cassette", (0, "interactions", 0, "response", "status", "code"), 2**70),
        ("cassette", (0, "interactions", 2, "response", "body"), "\x1a"),
        ("claude-code", (0, "cwd"), ["x"]),
        ("spans", (0, "attributes", "llm.input_messages.0.message.role"), "\ud83d"),
        ("spans", (0, "start_time"), 1.5),
    ],
    ids=ascii,
)
def test_damage_that_fuzzing_found(kind, path, value, tmp_path):
    use_fully(tmp_path, lines(damaged(SEEDS[kind], path, value)))


@pytest.mark.parametrize("kind", ["yaml", "claude-code", "chat"])
@fuzzing
@given(place=st.integers(0, 10_000), length=st.integers(0, 40), noise=st.binary(max_size=3))
def test_changed_bytes(kind, tmp_path, place, length, noise):
    content = text_of(kind).encode()
    place %= len(content)
    use_fully(tmp_path, content[:place] + noise + content[place + length :])
