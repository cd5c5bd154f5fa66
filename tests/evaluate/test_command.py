import json
import sys

import psutil
import pytest

import tracer
from tests.notebook.support import save
from tests.support import Conversation, cli
from tracer.demo.scripted import say, scripted_model, use

ODD = 'Hi; echo "$HOME" `id` {request}'
CASES = f"""
[[case]]
name = "order"
request = "Where is my order?"
expect = ["order"]

[[case]]
name = "greeting"
request = '{ODD}'
expect = []
"""
AGENT = """
import json, os, sys, urllib.request

request = sys.argv[1]
assert request == os.environ["TRACER_REQUEST"] == sys.stdin.read().strip()
body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": f"The customer says: {request}"}]}
url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"content-type": "application/json"}
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
print("the agent's own output")
"""


@pytest.fixture
def cases(tmp_path):
    (path := tmp_path / "cases.toml").write_text(CASES)
    return path


@pytest.fixture
def recorded(db):
    for name, tool in (("before", "policy"), ("after", "order")):
        for run in (Conversation("Where is my order?").call(tool, {}, "fine").finish(), Conversation(ODD).finish()):
            run.name, run.tags = name, {"version": name}
            save(db, run)


def test_two_sets_compare_and_the_last_one_gates(cases, recorded):
    done = cli("eval", cases, "--runs", "before", "--runs", "version=after")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert {"order ✗ 0/1 ✓ 1/1 better", "wrong tool 1 0", "pass rate 50% 100%"} <= set(lines)
    assert "called policy instead of order" in done.stdout
    assert cli("eval", cases, "--runs", "after", "--runs", "before").returncode == 1
    assert cli("eval", cases, "--min-pass", "0.75").returncode == 0


def test_a_set_that_matches_nothing_is_an_error(cases, recorded):
    done = cli("eval", cases, "--runs", "typo")
    assert (done.returncode, done.stdout) == (2, "")
    assert "'typo' is no file" in done.stderr


def test_it_runs_the_agent_on_each_case_and_scores_only_those_runs(cases, recorded):
    def script(body):
        return [use("order")] if "order" in body["messages"][0]["content"] else [say("Hello.")]

    with scripted_model(script) as model:
        options = ["--json", "--repeat", "2", "--name", "before", "--upstream", model.url]
        done = cli("eval", cases, *options, "--", sys.executable, "-c", AGENT, "{request}")
    assert done.returncode == 0, done.stderr
    (found,) = json.loads(done.stdout)["sets"]
    assert (found["counts"]["tries"], found["counts"]["passed"]) == (4, 4)
    assert done.stderr.count("the agent's own output") == 4
    assert tracer.load("last").tags["case"] == "greeting"
    assert json.loads(cli("eval", cases, "--runs", "before", "--json").stdout)["sets"][0]["counts"]["tries"] == 6


@pytest.mark.parametrize(("code", "told"), [("pass", "made no request"), ("raise SystemExit(3)", "status 3")])
def test_an_agent_that_does_nothing_passes_nothing(cases, code, told):
    done = cli("eval", cases, "--", sys.executable, "-c", code)
    assert done.returncode == 1
    assert told in done.stdout
    assert "✓" not in done.stdout


def test_a_stuck_agent_is_stopped_with_its_children(cases):
    done = cli("eval", cases, "--timeout", "0.5", "--", "sh", "-c", "sleep 600 & echo $!; wait")
    assert done.returncode == 1
    assert "stopped after 0.5 s" in done.stdout
    for pid in (int(line) for line in done.stderr.splitlines() if line.isdigit()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_missing_program_is_an_error(cases):
    done = cli("eval", cases, "--", "./no-such-agent")
    assert (done.returncode, "Cannot run ./no-such-agent" in done.stderr) == (2, True)


def test_a_tool_that_no_set_offers_is_an_error(cases, db):
    def offer(*names):
        return [{"name": name, "input_schema": {"type": "object"}} for name in names]

    run = Conversation("Hello.", tools=offer("order", "refund")).finish()
    run.name = "before"
    save(db, run)
    agent = AGENT.replace('"max_tokens": 9', f'"max_tokens": 9, "tools": {offer("order")}')
    with scripted_model(lambda body: [say("Hello.")]) as model:
        program = ["--upstream", model.url, "--", sys.executable, "-c", agent, "{request}"]
        cases.write_text('[[case]]\nrequest = "Hello."\nforbid = ["refund"]')
        assert cli("eval", cases, "--runs", "before", *program).returncode == 0
        cases.write_text('[[case]]\nrequest = "Hello."\nforbid = ["ordre"]')
        done = cli("eval", cases, *program)
    assert (done.returncode, done.stdout) == (2, "")
    assert "`forbid` names ordre, which no run had on offer. The nearest is order." in done.stderr
