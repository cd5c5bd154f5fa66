import asyncio
import contextlib
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.replay.support import SUMS, add, call, chat, loop, params, record, responses, run_tools, runner, verdict
from tests.support import Conversation, say
from tracer.analysis.scrub import scrub_runs
from tracer.formats import read_runs
from tracer.replay.fixture import Replay

STYLES = {
    "loop": loop,
    "streamed loop": partial(loop, stream=True),
    "threaded runner": runner,
    "streamed threaded runner": partial(runner, stream=True),
    "runner without thread": partial(runner, thread=False),
}
OPENAI_STYLES = [
    [chat, partial(chat, stream=True)],
    [partial(responses, held=held, stream=stream) for held in (False, True) for stream in (False, True)],
]


@pytest.mark.parametrize("recorded", STYLES)
def test_every_style_replays_against_every_other(recorded):
    runs = record(STYLES[recorded], SUMS)
    assert (runs[0].turns[1].request.sent is not None) == ("threaded" in recorded)
    for agent in STYLES.values():
        replay = Replay()
        assert agent(replay.client(runs)).content[0].text == "It is 10."
        replay.finish()
        assert [each.result.text for each in replay.run.calls] == ["3", "7", "10"]
        assert replay.run.usage == runs[0].usage


@pytest.mark.parametrize("styles", OPENAI_STYLES, ids=["chat", "responses"])
def test_openai_styles_replay_against_each_other(styles):
    for recorded in styles:
        runs = record(recorded, SUMS, openai.OpenAI)
        for agent in styles:
            replay = Replay()
            assert agent(replay.client(runs)) == "It is 10."
            replay.finish()
            replay.run.assert_called("add", times=3)


def test_a_changed_openai_prompt_is_named():
    why = verdict(record(chat, SUMS, openai.OpenAI), partial(chat, system="Be long."))
    assert "at system" in why and "+ Be long." in why


@pytest.mark.parametrize("stream", [False, True])
async def test_the_async_runner(replay, stream):
    async def async_add(a: int, b: int) -> str:
        await asyncio.sleep(0)
        return add(a, b)

    async_add.__name__, async_add.__doc__ = "add", add.__doc__
    client = replay.async_client(record(loop, SUMS))
    fields = {**params(), "tools": [anthropic.beta_async_tool(async_add)], "stream": stream}
    messages = [{"role": "user", "content": "Sum 1 to 4."}]
    answer = await client.beta.messages.tool_runner(messages=messages, **fields).until_done()
    assert answer.content[0].text == "It is 10."


def test_an_import_replays_to_either_sdk_and_its_usage_stays_unknown(tmp_path):
    results = [
        [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in pairs]
        for pairs in ([("t1", "3"), ("t2", "7")], [("t3", "10")])
    ]
    contents = ["Sum 1 to 4.", SUMS[0], results[0], SUMS[1], results[1], SUMS[2]]
    messages = [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(contents)]
    path = tmp_path / "talk.json"
    path.write_text(json.dumps({"system": "Be brief.", "messages": messages}))
    for sdk, agents in (("anthropic", STYLES.values()), ("openai", [*OPENAI_STYLES[0], *OPENAI_STYLES[1]])):
        for agent in agents:
            replay = Replay()
            agent(replay.client(path, sdk=sdk))
            replay.finish()
            assert (replay.run.turn_count, replay.run.usage.total_tokens) == (3, None)
    assert "at system" in verdict(list(read_runs(path)), partial(loop, system="Other."))


@given(st.randoms())
def test_spelling_does_not_matter(random):
    def respelled(value):
        if isinstance(value, list):
            return [respelled(each) for each in value]
        if not isinstance(value, dict):
            return value
        fields = {key: respelled(each) for key, each in value.items()}
        if isinstance(fields.get("content"), str) and random.random() < 0.5:
            fields["content"] = [say(fields["content"])]
        if fields.get("type") in ("text", "tool_result") and random.random() < 0.5:
            fields["cache_control"] = {"type": "ephemeral"}
        if fields.get("type") == "tool_result" and random.random() < 0.5:
            fields["is_error"] = False
        return dict(random.sample(list(fields.items()), len(fields)))

    def agent(client):
        for turn in SUMS_RUN.turns:
            messages = respelled(SUMS_RUN.history(turn))
            if len(messages) > 2:
                random.shuffle(messages[2]["content"])
            fields = {**turn.request.params, "system": respelled([say("Be brief.")]), "metadata": {"user_id": "x"}}
            client.messages.create(messages=messages, **fields)

    assert verdict([SUMS_RUN], agent) is None


SUMS_RUN = record(loop, SUMS, api_key="test-key")[0]


def changing(change):
    return partial(loop, harness=lambda blocks, tools: change(run_tools(blocks, tools)))


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (
            partial(loop, question="Sum 1 to 5."),
            ["turn 1", "messages[0].content[0].text", "- Sum 1 to 4.", "+ Sum 1 to 5."],
        ),
        (partial(loop, system="Be  brief."), ["at system", 'ignore=["system"]']),
        (partial(loop, max_tokens=5), ["at max_tokens", "- 100", "+ 5"]),
        (partial(loop, tools=()), ["at tools"]),
        (
            changing(lambda r: [r[0], {**r[1], "content": "8"}]),
            ["turn 2", "messages[2].content[1].content", "add(a=3, b=4)", "- 7", "+ 8"],
        ),
        (changing(lambda r: [{**r[0], "is_error": True}, r[1]]), ["+ (is_error: true) 3"]),
        (changing(lambda r: r[1:]), ["add(a=1, b=2)", '- {"role"']),
        (changing(lambda r: [*r, say("Hurry.")]), ["messages[2].content[2]", "Hurry."]),
        (changing(lambda r: [{**r[0], "content": "7"}, {**r[1], "content": "3"}]), ["- 3", "+ 7"]),
        (changing(lambda r: None), ["never asked for turn 2, turn 3"]),
        (lambda client: None, ["never called the model"]),
        (lambda client: [loop(client), loop(client)], ["turn 1 came again", "only 1 time"]),
    ],
)
def test_a_departure_says_where_and_what(agent, words):
    why = verdict([SUMS_RUN], agent)
    assert all(word in why for word in words), why


def test_changed_arguments_in_the_echo_depart():
    def tamper(blocks, tools):
        results = run_tools(blocks, tools)
        blocks[-1].input["a"] = 99
        return results

    assert "messages[1].content[2].input.a" in verdict([SUMS_RUN], partial(loop, harness=tamper))


def test_a_request_after_the_end_departs():
    runs = record(changing(lambda results: None), SUMS)
    assert "The recording ends with turn 1" in verdict(runs, loop)


def test_a_departure_is_a_400_that_is_not_retried_and_counts_when_swallowed(no_sockets):
    replay = Replay()
    client = replay.client([SUMS_RUN])
    with pytest.raises(anthropic.BadRequestError, match="Sum 1 to 5"):
        loop(client, "Sum 1 to 5.")
    loop(client)
    with pytest.raises(AssertionError, match="Sum 1 to 5") as failure:
        replay.finish()
    assert "later request" not in str(failure.value)


def test_loosening_is_per_field():
    agent = partial(loop, system="New.", max_tokens=5)
    assert "max_tokens" in verdict([SUMS_RUN], agent, ignore=["system"])
    assert verdict([SUMS_RUN], agent, ignore=["system", "max_tokens"]) is None
    assert verdict([SUMS_RUN], changing(lambda r: [{**each, "content": "?"} for each in r]), ignore=["results"]) is None
    assert verdict([SUMS_RUN], changing(lambda r: None), allow_unused=True) is None


def test_concurrent_agents_match_by_content(replay):
    questions = [f"Question {number}" for number in range(8)]
    turns = [turn for each in questions for turn in ([call("t", "add", a=1, b=1)], [say(f"Answer to {each}")])]
    client = replay.client(record(lambda client: [loop(client, each) for each in questions], turns))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(partial(loop, client), reversed(questions)))
    assert [each.content[0].text for each in answers] == [f"Answer to {each}" for each in reversed(questions)]
    assert len(replay.runs) == 8


def test_identical_requests_get_their_answers_in_order(replay):
    def thrice(client):
        return [loop(client).content[0].text for _ in range(3)]

    assert thrice(replay.client(record(thrice, [[say(word)] for word in "abc"]))) == ["a", "b", "c"]


def test_secrets_are_masked_as_they_were_recorded(monkeypatch):
    own = "Zx81-my-gateway-credential"
    monkeypatch.setenv("ANTHROPIC_API_KEY", own)
    agent = partial(loop, question=f"Keys: sk-ant-api03-{'a1' * 12} and {own}")
    runs = record(agent, [[say("Noted.")]])
    assert runs[0].steps[1].text.count("[secret:") == 2
    assert verdict(runs, agent) is None
    why = verdict(runs, partial(loop, question=f"Keys: sk-ant-api03-{'b2' * 12} and {own}"))
    assert "[secret:" in why and "b2b2" not in why and own not in why


def test_masked_values_may_differ_and_the_model_uses_todays(tmp_path_factory):
    def agent(client, folder, when, job):
        def export() -> str:
            (folder / "out.txt").write_text("rows")
            return json.dumps({"log": f"done\n{when.isoformat()}", "job": job, "file": str(folder / "out.txt")})

        def read(path: str, job_id: str) -> str:
            assert (path, job_id) == (str(folder / "out.txt"), job)
            return "rows"

        loop(client, tools=(export, read))

    old, new = (
        {
            "folder": tmp_path_factory.mktemp("run"),
            "when": datetime(2026, 1, 1) + timedelta(days),
            "job": str(uuid.uuid4()),
        }
        for days in (0, 1.5)
    )
    reading = call("t2", "read", path=str(old["folder"] / "out.txt"), job_id=old["job"])
    runs = record(partial(agent, **old), [[call("t1", "export")], [reading], [say("Read.")]])
    assert verdict(runs, partial(agent, **new), mask=True) is None
    assert "use mask=True" in verdict(runs, partial(agent, **new))
    assert verdict(runs, partial(agent, **new), mask=["uuids", "paths"]) is not None


def test_a_scrubbed_trace_replays_against_the_real_tools():
    def orders(email: str) -> str:
        return {"ada@engine.org": "ORD-1815, call +44 20 7946 0958"}[email]

    agent = partial(loop, question="I am ada@engine.org", tools=(orders,))
    runs = scrub_runs(record(agent, [[call("t1", "orders", email="ada@engine.org")], [say("ORD-1815")]]), [r"ORD-\d+"])
    assert runs[0].calls[0].arguments == {"email": "person1@example.com"}
    replay = Replay()
    assert agent(replay.client(runs, mask=r"ORD-\d+")).content[0].text == "ORD-1815"
    replay.finish()


def test_a_rewritten_history_replays(replay):
    talk = Conversation().call("read", {}, "a long text")
    talk.call("read", {"page": 2}, "more")
    talk.messages[2] = {"role": "user", "content": [{**talk.messages[2]["content"][0], "content": "[cleared]"}]}
    client = replay.client(talk.finish())
    assert [client.messages.create(**body).stop_reason for body in talk.sent] == ["tool_use", "tool_use", "end_turn"]


def test_other_endpoints_are_refused_without_the_network(replay, no_sockets):
    client = replay.client([SUMS_RUN])
    with pytest.raises(anthropic.BadRequestError, match="GET /v1/models"):
        client.models.list()
    with contextlib.closing(client.with_options(timeout=5)) as copy:
        loop(copy)
