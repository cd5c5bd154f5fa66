import subprocess
import sys

import pytest

from tests.replay.support import SUMS, loop, record
from tests.support import Conversation, say
from tracer.analysis.scrub import scrub
from tracer.demo.scripted import scripted_model
from tracer.formats import read_runs, trace

ASK = """
import anthropic, pytest

def ask(client, words="Hi"):
    messages = [{"role": "user", "content": words}]
    return client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text
"""


@pytest.fixture
def project(pytester, monkeypatch):
    """A user's project, and the requests that reach its model."""
    asked = []

    def script(body):
        asked.append(body)
        return [say(f"answer {len(asked)}")]

    def run(source=None, *arguments):
        if source is not None:
            pytester.makepyfile(test_agent=ASK + source)
        return pytester.runpytest_inprocess(*arguments)

    with scripted_model(script) as model:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        yield run, asked


def test_verdicts_are_failures_of_the_test_itself(pytester, project):
    run, asked = project
    (pytester.path / "sums.trace.jsonl").write_bytes(b"".join(trace.write(record(loop, SUMS))))
    result = run("""
def test_swallowed(replay):
    try:
        ask(replay.client("sums.trace.jsonl"))
    except Exception:
        pass

def test_raised(replay):
    ask(replay.client("sums.trace.jsonl"))

def test_retried_for_ever(replay):
    client = replay.client("sums.trace.jsonl")
    while True:
        try:
            ask(client)
        except Exception:
            pass

def test_unused(replay):
    replay.client("sums.trace.jsonl")

def test_crash(replay):
    replay.client("sums.trace.jsonl")
    raise KeyError("my own bug")

def test_missing(replay):
    replay.client("other.trace.jsonl")

def test_skipped(replay):
    replay.client("sums.trace.jsonl")
    pytest.skip()
""")
    result.assert_outcomes(failed=6, skipped=1)
    departs = "The request for turn 1 departs from the recording"
    result.stdout.fnmatch_lines(
        [departs, departs, departs, "*never called the model*", "*my own bug*", "*--tracer-record=once*"]
    )
    assert asked == []


@pytest.mark.parametrize("client", ["replay.client()", "replay.serve() and anthropic.Anthropic()"])
def test_record_modes(pytester, project, client):
    run, asked = project
    path = pytester.path / "traces" / "test_agent.test_hi.trace.jsonl"
    test = f"def test_hi(replay):\n    assert ask({client}) == {{!r}}\n    replay.run.assert_complete()"
    run(test.format("answer 1")).assert_outcomes(failed=1)
    assert asked == []
    for mode in ("once", "once", "none"):
        run(None, f"--tracer-record={mode}").assert_outcomes(passed=1)
    assert len(asked) == 1 and b"test-key" not in path.read_bytes()
    before = path.read_bytes()
    run(None, "--tracer-record=rewrite").assert_outcomes(failed=1)
    assert path.read_bytes() == before
    run(test.format("answer 3") + "\n", "-o", "tracer_record=rewrite").assert_outcomes(passed=1)
    assert next(read_runs(path)).turns[0].text == "answer 3"
    assert list(path.parent.iterdir()) == [path]


def test_recording_again_keeps_a_trace_scrubbed_and_spares_other_files(pytester, project):
    run, _ = project
    path = pytester.path / "hi.trace.jsonl"
    path.write_bytes(b"".join(trace.write([scrub(Conversation().finish())])))
    log = pytester.makefile(".json", log="[]")
    source = """
def test_scrubbed(replay):
    ask(replay.client("hi.trace.jsonl", mask="ORD-[0-9]+"), "I am ada@engine.org, of ORD-18151852.")

def test_other(replay):
    ask(replay.client("log.json"))
"""
    run(source, "--tracer-record=rewrite").assert_outcomes(passed=1, failed=1)
    assert "person1@example.com" in path.read_text() and "18151852" not in path.read_text()
    assert log.read_text() == "[]"
    run(None, "-k", "scrubbed").assert_outcomes(passed=1)


def test_workers_can_record_and_replay_one_file(pytester, project):
    pytester.makepyfile(
        ASK
        + """
@pytest.mark.parametrize("number", range(6))
def test_hi(replay, number):
    assert ask(replay.client("hi.trace.jsonl")).startswith("answer")
"""
    )
    pytester.runpytest_subprocess("-n2", "--tracer-record=once").assert_outcomes(passed=6)
    assert [run.turn_count for run in read_runs(pytester.path / "hi.trace.jsonl")] == [1]


def test_the_plugin_loads_nothing_of_its_own():
    code = "import pytest, sys; had = set(sys.modules); import tracer.replay.plugin; print(*set(sys.modules) - had)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert sorted(loaded) == ["tracer", "tracer.record", "tracer.replay", "tracer.replay.plugin"]
