"""What holds for every format: the same story, however the file was saved, and a clear refusal of bad input."""

import gzip
import json
import resource
import sys

import pytest

from tests.formats import samples
from tests.formats.samples import DOCUMENTS, STORY, lines, load, story, text_of
from tests.support import cli
from tracer.errors import TracerError
from tracer.formats import source, trace

KINDS = [*DOCUMENTS, "yaml"]
KEY = "sk-ant-api03-" + "Zq7" * 12
SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n\n" + text + "\n \n",
    "no last newline": lambda text: text.rstrip(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_run_however_it_was_saved(kind, tmp_path):
    text = text_of(kind)
    (clean,) = load(tmp_path, text)
    assert (story(clean), clean.turn_count, clean.status) == (STORY, 3, "complete")
    variants = [save(text) for save in SAVED_AS.values()]
    if kind != "yaml":
        variants.append("\n".join(json.dumps(json.loads(line), indent=2) for line in text.splitlines()))
    for variant in variants:
        assert list(trace.write(load(tmp_path, variant))) == list(trace.write([clean]))


@pytest.mark.parametrize("kind", KINDS)
def test_keys_are_masked(kind, tmp_path):
    text = text_of(kind)
    for place in ("Please", "queued", "way"):
        text = text.replace(place, KEY)
    written = b"".join(trace.write(load(tmp_path, text))).decode()
    assert "Zq7Zq7" not in written
    assert "a-key-of-no-known-shape" not in written
    assert written.count("[secret:") >= 3


def test_a_half_written_last_line_is_reported_and_the_rest_kept(tmp_path, caplog):
    (run,) = load(tmp_path, text_of("claude-code") + '{"type": "user", "mess')
    assert story(run) == STORY
    assert "the last line (7) is half-written" in caplog.text


def test_a_lone_surrogate_survives(tmp_path):
    (run,) = load(tmp_path, str(samples.Session().user("cut \ud83d").answer("Yes.")))
    assert load(tmp_path, b"".join(trace.write([run])))[0].steps[2].text == "cut \ud83d"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("hello", "is not a trace, a conversation"),
        ('{"a": 1}', "is not a trace, a conversation"),
        ('{\n "messages": [\n}', "line 3, column 1: not JSON"),
        ('[{"role": "human", "content": "Hi"}]', "message 1 needs a `role`"),
        ('[{"role": "user", "parts": []}]', "neither Anthropic's nor OpenAI's"),
        ('{"messages": []}\n{"messages": [7]}', "line 2: message 1"),
        (b'[{"role": "user", "content": "caf\xe9"}]', "Save the file as UTF-8"),
        (gzip.compress(b"[]" * 999)[:-12], "ended before"),
        ('{"schema_version": "ATIF-v2.0"}', "reads ATIF-v1"),
        ('{"schema_version": "ATIF-v1.7"}', "the field 'steps' is missing"),
        ("interactions:\n- a: [", "not YAML"),
        ("[" * 101 + "]" * 101, "nested more than 100 deep"),
        ("[" * 100_000, "nested more than 100 deep"),
        ("[\n" * 100_000, "nested more than 100 deep"),
        ("interactions: " + "[" * 100_000, "nest"),
        ("interactions: &a [*a]", "aliases repeat"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_bad_input_is_refused_with_its_cause(content, message, tmp_path):
    with pytest.raises(TracerError, match="sample") as refusal:
        load(tmp_path, content)
    assert message in str(refusal.value)


def test_nesting_within_arguments_counts(tmp_path):
    messages = samples.chat_messages()
    messages[2]["tool_calls"][0]["function"]["arguments"] = "[" * 150 + "]" * 150
    with pytest.raises(TracerError, match="nested more than 100 deep"):
        load(tmp_path, messages)


def test_a_long_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "LARGEST_DOCUMENT", 2**20)
    with pytest.raises(TracerError, match="over 1 MB"):
        load(tmp_path, lines([[{"role": "user", "content": "x" * 2**20}]]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_limits_hold_under_a_memory_cap(tmp_path):
    (tmp_path / "bomb.json.gz").write_bytes(gzip.compress(b"[" + b" " * 2**20) * 1024)
    aliases = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    (tmp_path / "laughs.yaml").write_text("\n".join(["interactions: &a0 [x]", *aliases]))
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(source.LARGEST_FILE + 1)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20, 400 * 2**20))

    for name in ("bomb.json.gz", "laughs.yaml", "huge.json"):
        done = cli("import", tmp_path / name, preexec_fn=cap)
        assert done.returncode == 2
        assert "which is the limit" in done.stderr


def test_a_cassettes_python_tags_run_nothing(tmp_path):
    target = tmp_path / "made"
    text = text_of("yaml").replace("POST", "!!python/unicode POST")
    (run,) = load(tmp_path, f"{text}extra: !!python/object/apply:os.mkdir ['{target}']\n")
    assert story(run) == STORY
    assert not target.exists()


def test_a_conversation_without_tools_has_unknown_tools(tmp_path):
    tool = {"type": "function", "function": {"name": "refund", "parameters": samples.SCHEMA}}
    without, offered = load(tmp_path, [{"messages": samples.chat_messages(), "tools": t} for t in ([], [tool])])
    assert (without.steps[0].system, without.steps[0].tools) == ("Be brief.", None)
    assert offered.calls[1].tool.input_schema == samples.SCHEMA


def test_an_empty_answer_is_a_turn_and_no_rewrite(tmp_path):
    said = [("user", "Hi"), ("assistant", ""), ("user", "Well?"), ("assistant", "Hello"), ("assistant", "there")]
    (run,) = load(tmp_path, [{"role": role, "content": text} for role, text in said])
    assert [step.kind for step in run.steps] == ["setup", "message", "turn", "message", "turn", "turn"]


def test_atif_sub_agents_copied_context_and_cached_tokens(tmp_path):
    parent, child = samples.atif(), {**samples.atif(), "trajectory_id": "t2"}
    parent["subagent_trajectories"] = [child]
    parent["steps"][3]["observation"]["results"][0]["subagent_trajectory_ref"] = [{"trajectory_id": "t2"}]
    parent["steps"][4]["metrics"] = {"prompt_tokens": 100, "cached_tokens": 60, "completion_tokens": 7}
    for step in child["steps"][1:3]:
        step["is_copied_context"] = True
    top, below = load(tmp_path, parent)
    assert (below.parent, below.parent_call, below.turn_count, below.call_count) == (top.id, "c2", 2, 1)
    assert (top.turns[2].usage.input_tokens, top.turns[2].usage.cache_read_tokens) == (40, 60)


def test_atif_commands_observed_together_are_all_answered(tmp_path):
    trajectory = samples.atif()
    first = trajectory["steps"][2]
    first["tool_calls"].insert(0, {"tool_call_id": "c0", "function_name": "cd", "arguments": {}})
    del first["observation"]["results"][0]["source_call_id"]
    (run,) = load(tmp_path, trajectory)
    assert (run.status, run.calls[1].result.text) == ("complete", samples.FOUND)


def test_a_cassette_without_request_bodies_keeps_its_answers(tmp_path):
    cassette = samples.cassette()
    for interaction in cassette["interactions"]:
        interaction["request"]["body"] = None
    runs = samples.load(tmp_path, cassette)
    assert [call.name for run in runs for call in run.calls] == ["last_order", "refund"]
    assert sum(run.turn_count for run in runs) == 3
    assert all(any(step.kind == "notice" and step.reason == "unseen" for step in run.steps) for run in runs)


@pytest.mark.parametrize(
    ("path", "turns"),
    [
        ("/v1/projects/p/locations/global/publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict", 3),
        ("/model/us.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke", 3),
        ("/v1/projects/p/locations/global/publishers/anthropic/models/count-tokens:rawPredict", 0),
        ("/model/amazon.titan-embed-text-v1/invoke", 0),
    ],
)
def test_a_cassette_of_anthropics_vertex_or_bedrock_client(path, turns, tmp_path):
    cassette = samples.cassette()
    for interaction in cassette["interactions"]:
        interaction["request"]["uri"] = f"https://cloud.example.com{path}"
    assert sum(run.turn_count for run in samples.load(tmp_path, cassette)) == turns
