"""The real Claude Code against a scripted model. It runs only where the one network is loopback."""

import importlib.util
import json
import os
import re
import subprocess
from pathlib import Path

from tests.support import TRACER, exchange
from tests.support.namespace import in_own_network
from tests.support.network import QUESTION, answers, stored_runs, upstream
from tracer.demo.scripted import say, use
from tracer.model import Notice
from tracer.record.tracker import Labels, Tracker

CLAUDE = Path(importlib.util.find_spec("claude_agent_sdk").submodule_search_locations[0], "_bundled", "claude")


def home():
    return Path(os.environ["TRACER_DB"]).parent


def converse(model, *inputs, recorded=True):
    """Say each thing in turn, and wait until it has been dealt with."""
    environment = {
        "PATH": "/usr/bin:/bin",
        **dict.fromkeys(("HOME", "TMPDIR"), str(home())),
        "TRACER_DB": os.environ["TRACER_DB"],
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }
    command = [*[*TRACER, "run", "--"] * recorded, CLAUDE, "-p", "--verbose", "--allowedTools", "Read,Agent,Bash"]
    command += ["--input-format", "stream-json", "--output-format", "stream-json"]
    with subprocess.Popen(command, env=environment, cwd=home(), stdin=-1, stdout=-1, text=True) as claude:
        for each in inputs:
            if isinstance(each, str):
                line, ending = {"type": "user", "message": {"role": "user", "content": each}}, "result"
            else:
                line, ending = {"type": "control_request", "request_id": "1", "request": each}, "control_response"
            print(json.dumps(line), file=claude.stdin, flush=True)
            assert any(json.loads(output)["type"] == ending for output in claude.stdout)
        claude.communicate()
    assert claude.returncode == 0


def a_long_session():
    (home() / "a.txt").write_text("The order is ORD-48213.")
    read = {"file_path": str(home() / "a.txt")}
    delegate = use("Agent", description="Read it", prompt="Read a.txt for me.", subagent_type="general-purpose")
    scripts = {"main": [[use("Read", **read)], [delegate]], "subagent": [[use("Read", **read)]]}

    def script(visit):
        if "count_tokens" in visit.path:
            return visit.send({"input_tokens": 10})
        kind = visit.headers["x-claude-code-request-class"]
        if scripts.get(kind):
            return visit.answer(*scripts[kind].pop(0))
        return visit.answer(
            say('{"title": "Reading"}' if kind == "auxiliary" else f"<summary>{kind} is done</summary>")
        )

    title = {"subtype": "generate_session_title", "description": "Find the order in a.txt and report it"}
    with upstream(script) as model:
        converse(model, title, "Find the order.", "/compact", "/context", "Thanks.", "/clear", "Something else.")
    (home() / "paths.json").write_text(json.dumps([path for _, path, _, _ in model.seen]))


def test_one_run_a_conversation_with_sub_agents_and_side_requests_as_its_children():
    in_own_network(a_long_session)
    runs, paths = stored_runs(), json.loads((home() / "paths.json").read_text())
    counts = sum("count_tokens" in path for path in paths)
    main, after_clear = [run for run in runs if run.parent is None]
    assert (main.name, after_clear.name) == ("Find the order.", "Something else.")
    assert [(run.name, run.side, run.parent_call, run.call_count) for run in runs if run.parent == main.id] == [
        ("side request", True, None, 0),
        ("Read a.txt for me.", False, main.calls[1].id, 1),
        ("compaction", True, None, 0),
    ]
    assert [notice.reason for notice in main.of_type(Notice)] == ["rewrite"]
    assert "Thanks." in json.dumps(main.history(main.turns[-1]))
    assert (sum(run.turn_count for run in runs), int(main.tags["token-counts"])) == (len(paths) - counts, counts)
    assert {run.status for run in runs} == {"complete"}
    assert [finding for run in runs for finding in run.findings if finding.is_fault] == []


def polling_then_looping():
    def poll(visit):
        output = re.search(r"written to: (\S+\.output)", visit.body.decode())[1]
        visit.answer(use("Read", file_path=output))

    background = use("Bash", command="until [ -e stop ]; do sleep 0.05; done; echo ORD-48213", run_in_background=True)
    later = [[use("Bash", command="touch stop")], *([use("Bash", command="cat refunds.csv")] for _ in range(4))]
    with upstream([*answers([background]), *[poll] * 5, *answers(*later, *[[say("Over.")]] * 3)]) as model:
        converse(model, "Wait for the order id, then refund it.")


def test_a_planted_fault_is_flagged_and_polling_is_not():
    in_own_network(polling_then_looping)
    [run] = stored_runs()
    assert [call.name for call in run.calls] == ["Bash", *["Read"] * 5, *["Bash"] * 5]
    assert [(f.rule, f.calls) for f in run.findings if f.is_fault] == [("retry-loop", [c.id for c in run.calls[-4:]])]


def with_and_without_recording():
    bodies = []
    for recorded in (False, True):
        with upstream(answers([say("Hello.")])) as model:
            converse(model, "Hi.", recorded=recorded)
        [(_, path, headers, body)] = model.seen
        bodies.append((path, headers["anthropic-beta"], {**json.loads(body), "metadata": None}))
    assert bodies[0] == bodies[1]


def test_recording_does_not_change_what_claude_code_asks():
    in_own_network(with_and_without_recording)


def test_a_sub_agent_that_finishes_a_turn_before_its_parent_is_linked_later():
    tracker, tools = Tracker(Labels("test"), None), [{"name": "Agent"}]
    calls = [use("Agent", prompt=prompt) for prompt in ("Look left.", "Look right.")]

    def take(words, answer, agent=None, parent=None, **params):
        named = {"session-id": "s", "agent-id": agent, "parent-agent-id": parent}
        body = {**QUESTION, "tools": tools, "messages": [{"role": "user", "content": words}], **params}
        live, _ = tracker.take(exchange(body, answer, headers={f"x-claude-code-{k}": v for k, v in named.items() if v}))
        return live.builder.run

    right = take("Look right.", [nested_call := use("Agent", prompt="Look closer.")], "r")
    main = take("Look around.", calls)
    nested = take("Look closer.", [say("A cat.")], "n", "r")
    title = take("Name this.", [say("Looking")], tools=[])
    assert [(run.parent, run.parent_call, run.side) for run in (right, nested, title)] == [
        (main.id, calls[1]["id"], False),
        (right.id, nested_call["id"], False),
        (main.id, None, True),
    ]
