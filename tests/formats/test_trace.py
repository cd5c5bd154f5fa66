import json
from pathlib import Path

import pytest

from tests.formats.samples import STORY, lines, load, recorded, story, trace_lines
from tracer.errors import TracerError
from tracer.formats import read_runs, trace
from tracer.wire import request_body

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_round_trip_loses_nothing(tmp_path):
    run = recorded()
    (again,) = load(tmp_path, b"".join(trace.write([run])))
    assert again.model_dump() == run.model_dump()
    assert (list(again.steps), again.findings, again.responses) == (list(run.steps), run.findings, run.responses)
    assert request_body(again, again.turns[2]) == request_body(run, run.turns[2])


@pytest.mark.parametrize("version", range(1, trace.VERSION + 1))
def test_a_file_of_each_version_opens_whole(version):
    run, child = read_runs(FIXTURES / f"version-{version}.trace.jsonl")
    assert (story(run), child.parent, child.parent_call) == (STORY, run.id, run.calls[1].id)
    assert (run.usage.total_tokens, len(run.responses), run.decisions[0].verdict) == (330, 4, "allow")
    assert (run.turns[0].attempts[0].status, run.findings[0].dismissed) == (529, True)
    assert len(request_body(run, run.turns[2])["messages"]) == 5


def test_a_newer_version_is_refused(tmp_path):
    header, *rest = trace_lines()
    with pytest.raises(TracerError, match="Upgrade tracer"):
        load(tmp_path, lines([{**header, "tracer": trace.VERSION + 1}, *rest]))


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("call", {"result_step": 99}, "step 3 of the trace is damaged: `result_step` does not lead to a result"),
        ("call", {"setup_step": 1}, "`setup_step` does not lead to a setup"),
        ("result", {"call_step": -1}, "`call_step`"),
        ("result", {"at": 1e300}, "`at` is out of range"),
        ("turn", {"call_count": 5}, "`call_count` does not lead to a call"),
        ("turn", {"request": {"api": "anthropic", "history": [40]}}, "names a missing message"),
        ("turn", {"request": {"api": "anthropic", "base": 2}}, "must build on the one before"),
        ("turn", {"request": {"api": "other"}}, "the API 'other' is unknown"),
        ("turn", {"kind": "dance"}, "line 4: 'dance' is no kind of step"),
        ("turn", {"usage": {"input_tokens": "many"}}, "line 4: turn field `usage.input_tokens`"),
    ],
)
def test_damage_is_named(kind, change, message, tmp_path):
    documents = trace_lines()
    next(line for line in documents if line.get("kind") == kind).update(change)
    with pytest.raises(TracerError) as refusal:
        load(tmp_path, lines(documents))
    assert message in str(refusal.value)


@pytest.mark.parametrize("lost", [1, 2, 9])
def test_a_trace_that_is_cut_short_is_refused(lost, tmp_path):
    with pytest.raises(TracerError, match="cut short"):
        load(tmp_path, lines(trace_lines()[:-lost]))


def test_a_key_split_over_stream_events_is_masked(tmp_path):
    documents = trace_lines()
    response = [line for line in documents if "response" in line][-1]
    deltas = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        for text in (" sk-a", "nt-api03-Zq7Zq7Zq7Zq7")
    ]
    events = "".join(f"event: content_block_delta\ndata: {json.dumps(delta)}\n\n" for delta in deltas)
    response["body"] = response["body"].replace("event: content_block_stop", events + "event: content_block_stop")
    written = b"".join(trace.write(load(tmp_path, lines(documents))))
    assert b"Zq7" not in written
    assert b"[secret:" in written
