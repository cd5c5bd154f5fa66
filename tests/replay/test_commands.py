import json
import os
import pty
import signal
import subprocess
import sys
from functools import partial

import anthropic
import httpx2
import openai
import pytest

import tracer
from tests.replay.support import SUMS, call, loop, record, responses, runner, verdict
from tests.replay.test_failures import HALF, limited, outcome, streamed
from tests.support import TRACER, cli, say
from tracer.demo.scripted import scripted_model
from tracer.errors import TracerError
from tracer.formats import trace
from tracer.proxy.http import respond
from tracer.proxy.mounts import Mounts
from tracer.proxy.server import Server
from tracer.replay.engine import Engine
from tracer.replay.serve import forking, replaying
from tracer.wire import RESPONSES, Answer, Reply

# A program with no SDK, which prints each answer's words. Its argument is what its tool returns.
PROGRAM = """
import json, os, sys, urllib.error, urllib.request
messages = [{"role": "user", "content": "Pay."}]
while True:
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages}).encode()
    try:
        answer = json.load(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body))
    except urllib.error.HTTPError as error:
        sys.exit(print(error.code, error.headers["x-should-retry"], json.load(error)["error"]["message"]))
    block = answer["content"][0]
    print(block.get("text") or block["name"])
    if block["type"] != "tool_use":
        break
    result = {"type": "tool_result", "tool_use_id": block["id"], "content": sys.argv[1]}
    messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
"""


def program(result="ok"):
    return ["--", sys.executable, "-c", PROGRAM, result]


@pytest.fixture
def paid(tmp_path):
    def agent(client):
        messages = [{"role": "user", "content": "Pay."}]
        while (answer := client.messages.create(model="m", max_tokens=9, messages=messages)).stop_reason == "tool_use":
            result = {"type": "tool_result", "tool_use_id": answer.content[0].id, "content": "ok"}
            messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": [result]}]

    script = [[call("t1", "get_invoice")], [call("t2", "send_payment", cents=900)], [say("Paid.")]]
    path = tmp_path / "paid.trace.jsonl"
    path.write_bytes(b"".join(trace.write(record(agent, script))))
    return path


def test_replay_asks_before_a_write_runs_again(paid, db):
    refused = cli("replay", paid, *program(), stdin=subprocess.DEVNULL)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "turn 2: send_payment(cents=900)" in refused.stderr and "get_invoice" not in refused.stderr
    for reply, status, output in ((b"n\n", 2, []), (b"y\n", 0, ["get_invoice", "send_payment", "Paid."])):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, reply)
        result = cli("replay", paid, *program(), stdin=terminal)
        os.close(keyboard), os.close(terminal)
        assert (result.returncode, result.stdout.split()) == (status, output)
    assert not db.exists()


def test_a_departure_is_a_400_and_status_1_whatever_the_program_returns(paid):
    result = cli("replay", paid, "--rerun-tools", *program("other"))
    assert result.returncode == 1 and "400 false" in result.stdout
    assert all("turn 2" in each and "- ok" in each and "+ other" in each for each in (result.stdout, result.stderr))
    unused = cli("replay", paid, "--rerun-tools", "--", "true")
    assert unused.returncode == 1 and "never called the model" in unused.stderr
    assert cli("replay", paid, "--rerun-tools", "--ignore", "results", *program("other")).returncode == 0


def test_replay_on_a_port(paid):
    with subprocess.Popen([*TRACER, "replay", paid, "--rerun-tools"], stdout=subprocess.PIPE, text=True) as server:
        try:
            name, url = server.stdout.readline().split()[1].split("=")
            agent = subprocess.run(program()[1:], env={name: url}, capture_output=True, text=True)
        finally:
            server.send_signal(signal.SIGTERM)
    assert (agent.stdout.split()[-1], server.returncode) == ("Paid.", 0)


def test_failures_replay_over_http():
    script = [limited("60"), streamed(Answer(HALF, "cut_short"), breaks=True)]
    engine = Engine(record(partial(outcome, stream=True), script))
    with Server(replaying(engine)) as server:
        assert outcome(anthropic.Anthropic(base_url=server.url), stream=True) == ("APIConnectionError", None)
    assert engine.verdict() is None


def test_fork_goes_live_at_its_turn_and_diff_shows_it(paid):
    asked = []
    with scripted_model(lambda body: asked.append(body) or [say("I will not pay.")]) as model:
        failed = cli("fork", paid, "--at", 3, "--rerun-tools", "--upstream", model.url, *program("other"))
        assert (failed.returncode, asked) == (1, [])
        result = cli("fork", paid, "--at", 2, "--upstream", model.url, *program())
    assert (result.returncode, result.stdout) == (0, "get_invoice\nI will not pay.\n")
    assert [len(body["messages"]) for body in asked] == [3]
    fork = tracer.load("last")
    assert (fork.name, fork.forked_from, fork.turn_count) == ("sums-fork", tracer.load(paid).id, 2)
    assert f"tracer diff {paid} {fork.id}" in result.stderr
    text = cli("diff", paid, "last").stdout
    assert "They first part at turn 2" in text and "send_payment: 1 → 0" in text
    assert json.loads(cli("diff", paid, "last", "--json").stdout)["first_departure"]["turn"] == 2


def test_fork_refuses_a_turn_that_is_not_there():
    with pytest.raises(TracerError, match="--at takes 1 to 4"):
        forking(Engine(record(loop, SUMS)), 5, None)


def test_fork_resends_a_thread_whole_with_its_secrets():
    key, asked = "sk-ant-api03-" + "a1" * 12, []
    agent = partial(runner, system=f"Use {key}.")
    engine = Engine(record(agent, SUMS))
    answers = iter([[call("live", "add", a=5, b=5)], [say("Live.")]])
    with scripted_model(lambda body: asked.append(body) or next(answers)) as model:
        mounts = Mounts.choose(model.url)
        with Server(forking(engine, 3, mounts), mounts=mounts) as server:
            assert agent(anthropic.Anthropic(base_url=server.url)).content[0].text == "Live."
    whole, continued = asked
    assert (whole["thread"], whole["system"], whole["tools"][0]["name"]) == ({"type": "create"}, f"Use {key}.", "add")
    assert [message["role"] for message in whole["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert (continued["thread"]["type"], len(continued["messages"])) == ("continue", 1)


def test_a_conversation_that_the_server_held_replays_and_forks():
    asked = []

    async def model(request, sink):
        asked.append(json.loads(request.body))
        reply = Reply([say("Live.")] if asked[1:] else [call("live", "add", a=5, b=5)])
        response = RESPONSES.write_response(Answer(RESPONSES.write_reply(reply)), stream=False)
        respond(sink, 200, response.body, response.headers)

    runs = record(partial(responses, conversation="conv_old"), SUMS, openai.OpenAI)
    assert verdict(runs, lambda client: responses(client, conversation=client.conversations.create().id)) is None
    with Server(forking(Engine(runs), 2, model)) as server:
        assert responses(openai.OpenAI(base_url=f"{server.url}/openai"), conversation="conv_new") == "Live."
    assert [(len(body["input"]), "conversation" in body) for body in asked] == [(6, False), (8, False)]


def test_fork_resends_a_responses_history_whole():
    agent, asked = partial(responses, held=True), []

    async def model(request, sink):
        asked.append(json.loads(request.body))
        response = RESPONSES.write_response(Answer(RESPONSES.write_reply(Reply([say("Live.")]))), stream=False)
        respond(sink, 200, response.body, response.headers)

    with Server(forking(Engine(record(agent, SUMS, openai.OpenAI)), 2, model)) as server:
        assert agent(openai.OpenAI(base_url=f"{server.url}/openai")) == "Live."
    kinds = [item.get("type") for item in asked[0]["input"]]
    assert kinds == [None, "message", *["function_call"] * 2, *["function_call_output"] * 2]
    assert "previous_response_id" not in asked[0]


def test_a_trace_cannot_redirect_a_client(replay):
    redirect = httpx2.Response(307, headers={"location": "http://127.0.0.1:1/"})
    runs = record(outcome, [redirect])
    next(iter(runs[0].responses.values())).headers["location"] = "http://127.0.0.1:1/"
    with pytest.raises(anthropic.APIStatusError) as failure:
        loop(replay.client(runs))
    assert "location" not in failure.value.response.headers
