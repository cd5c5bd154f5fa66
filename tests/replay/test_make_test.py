import ast
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import tracer
from tests.replay.support import SUMS, call, loop, record
from tests.support import ROOT, Conversation, say
from tracer.cli import tracer as command
from tracer.demo.scenarios import SCENARIOS
from tracer.formats import read_runs, trace
from tracer.model import Finding
from tracer.replay.make_test import make_test

FAULTS = ["invented-id", "retry-loop", "context-flood"]


def sample(name):
    return ROOT / "sample_traces" / f"{name}.trace.jsonl"


def made(*arguments):
    return CliRunner().invoke(command, ["make-test", *map(str, arguments)])


def assert_tidy(folder):
    for arguments in (["check", "--select", "E,F,I,B,W,UP,RUF,SIM"], ["format", "--check"]):
        ruff = subprocess.run([sys.executable, "-m", "ruff", *arguments, "--isolated", folder], capture_output=True)
        assert ruff.returncode == 0, ruff.stdout.decode()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_regression_test_is_red_until_the_agent_is_mended(pytester, fault, no_sockets):
    assert fault in {scenario.fault for scenario in SCENARIOS}
    number = 1 + [finding.rule for finding in tracer.load(sample(fault)).findings].index(fault)
    naive = f"tracer.demo.scenarios:{fault.replace('-', '_')}"
    red, green = (
        made(sample(fault), "--finding", number, "--agent", agent).stdout.split()[0]
        for agent in (naive, f"{naive}_mended")
    )
    result = pytester.runpytest(red)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"{fault} at turn * is not stopped. *", "  to pass: *"])
    pytester.runpytest(green, "--tracer-record=rewrite").assert_outcomes(passed=1)
    assert_tidy("tests")


def test_with_an_agent_and_without(pytester):
    made(sample("clean"), "--agent", "tracer.demo.scenarios:clean")
    made(sample("invented-id"), "--agent", "tracer.demo.scenarios:invented_id", "--scrub-pattern", r"ORD-\d+")
    made(sample("retry-loop"), "--finding", 1)
    pytester.makefile(".json", talk='[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]')
    made("talk.json")
    pytester.runpytest().assert_outcomes(passed=3, skipped=2, failed=1)
    assert_tidy("tests")


def test_an_async_agent_is_awaited_and_its_module_is_not_run(pytester):
    pytester.syspathinsert()
    pytester.makepyfile(
        my_agent="""
        open("imported", "w").close()

        async def client(sdk):
            messages = [{"role": "user", "content": "Help me."}]
            await sdk.messages.create(model="claude-sonnet-4-5", max_tokens=1000, messages=messages)
        """
    )
    make_test(Conversation().finish(), "tests", agent="my_agent.py:client")
    assert not Path("imported").exists()
    pytester.runpytest().assert_outcomes(passed=1)
    assert_tidy("tests")


def test_plain_pytest_finds_an_agent_that_is_not_installed(pytester):
    pytester.makepyfile(
        local_agent="""
        def run(sdk):
            messages = [{"role": "user", "content": "Help me."}]
            sdk.messages.create(model="claude-sonnet-4-5", max_tokens=1000, messages=messages)
        """
    )
    make_test(Conversation().finish(), "tests/agents", agent="local_agent:run")
    pytester.runpytest().assert_outcomes(passed=1)
    assert_tidy("tests")


def test_half_an_emoji_still_replays(replay, tmp_path):
    (path := tmp_path / "talk.json").write_text(
        r'[{"role": "user", "content": "Hi \ud83d"}, {"role": "assistant", "content": "Hello"}]'
    )
    replay.resend(path)
    assert replay.run.turn_count == 1


def test_it_says_what_is_personal_and_scrubs_it(pytester):
    plain, scrubbed = made(sample("invented-id")), made(sample("invented-id"), "--scrub")
    assert "1 e-mail address" in plain.stderr and "--scrub" in plain.stderr
    first, second = (Path(each.stdout.split()[1]) for each in (plain, scrubbed))
    assert "maya.okafor" in first.read_text() and "maya.okafor" not in second.read_text()
    assert [f.rule for f in tracer.load(second).findings] == [f.rule for f in tracer.load(first).findings]


def test_trace_text_stays_data(pytester):
    nasty = '"""\nimport os; os.system("x") # noqa \\ \r\x1b[2J \u202e coding: utf-7 \ud83d ../../'
    (run,) = record(loop, SUMS)
    run.name = nasty
    step = run.calls[0].index
    run.findings = [Finding(rule=nasty[:40], severity="error", step=step, turn=1, message=nasty * 9, fix=nasty)]
    written = make_test(run, "tests", finding=1)
    source = written.test.read_text()
    assert source.isascii() and written.test.parent == written.trace.parent == Path("tests")
    imports = [node.names[0].name for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import)]
    assert imports == ["pytest"]
    pytester.runpytest().assert_outcomes(passed=1, skipped=1)


def test_a_stored_runs_children_come_along(pytester):
    (parent,), (child,) = record(loop, SUMS), record(lambda client: loop(client, "Sub-task"), [[say("Done.")]])
    child.parent, child.parent_call = parent.id, "t1"
    Path("family.trace.jsonl").write_bytes(b"".join(trace.write([parent, child])))
    CliRunner().invoke(command, ["import", "family.trace.jsonl"])
    test, path = made(parent.id).stdout.split()
    assert [run.id for run in read_runs(Path(path))] == [parent.id, child.id]
    pytester.runpytest(test).assert_outcomes(passed=1, skipped=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--finding", 99], "There is no finding 99"),
        (["--finding", 0], "There is no finding 0"),
        (["--agent", "os;import x:run"], "MODULE:FUNCTION"),
        (["--agent", "shop"], "MODULE:FUNCTION"),
        (["--scrub-pattern", "("], "not a regular expression"),
    ],
)
def test_bad_input_writes_nothing(pytester, arguments, words):
    result = made(sample("invented-id"), *arguments)
    assert (result.exit_code, words in result.stderr, Path("tests").exists()) == (2, True, False)


def test_a_finding_that_no_harness_can_stop_is_refused(pytester):
    run = Conversation().turn(call("t", "add")).finish(None)
    finding = next(finding for finding in run.findings if finding.rule == "incomplete-run")
    with pytest.raises(tracer.TracerError, match="without --finding"):
        make_test(run, "tests", finding)
