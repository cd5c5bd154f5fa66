"""Requests find their runs with no help from the client."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import MODEL, Conversation, exchange, result
from tests.support.network import PATIENCE, QUESTION, kinds, proxied, stored_runs
from tracer.demo.scripted import say, use
from tracer.model import Notice, Usage
from tracer.record.tracker import Labels, Tracker
from tracer.wire import request_body


def cache_marker(messages):
    """As Claude Code does: the marker moves to the newest block."""
    blocks = messages[-1]["content"]
    blocks = [say(blocks)] if isinstance(blocks, str) else blocks
    return [
        *messages[:-1],
        {"role": "user", "content": [{**b, "cache_control": {"type": "ephemeral"}} for b in blocks]},
    ]


def cleared(messages):
    def clear(message):
        is_result = message["role"] == "user" and isinstance(message["content"], list)
        return {**message, "content": [{**message["content"][0], "content": "[cleared]"}]} if is_result else message

    return [*map(clear, messages[:-1]), messages[-1]]


REWRITES = {
    "as it was": list,
    "cache marker": cache_marker,
    "results cleared": cleared,
    "sliding": lambda messages: messages[:1] + messages[1:][-4:],
    "clock in the prompt": lambda messages: [
        {"role": "user", "content": f"{messages[0]['content']} It is {len(messages)} o'clock."},
        *messages[1:],
    ],
}
IDS = {
    "unique": lambda agent, turn: f"toolu_{agent:08}{turn:08}",
    "by turn": lambda agent, turn: f"toolu_{turn:016}",
    "always the same": lambda agent, turn: "call_0",
}


def agent_requests(agent, turns, rewrite, call_id, same_question):
    """Each request with its answer. The usage tells whose it is."""
    messages = [{"role": "user", "content": "Help." if same_question else f"Help {agent}."}]
    for turn in range(turns):
        call = {**use("look", page=turn, who=agent), "id": call_id(agent, turn)}
        content = [call] if turn < turns - 1 else [say("Done.")]
        yield {**QUESTION, "system": "Shared.", "messages": rewrite(messages)}, content
        messages = [*messages, {"role": "assistant", "content": content}]
        messages.append({"role": "user", "content": [result(call, f"page {turn} of {agent}")]})


@given(
    order=st.lists(st.integers(0, 7), min_size=8, max_size=48),
    rewrite=st.sampled_from(list(REWRITES)),
    ids=st.sampled_from(list(IDS)),
    same_question=st.booleans(),
)
def test_any_interleaving_gives_each_agent_its_run(order, rewrite, ids, same_question):
    tracker, sent = Tracker(Labels("test"), None), {agent: [] for agent in order}
    agents = {n: agent_requests(n, order.count(n), REWRITES[rewrite], IDS[ids], same_question) for n in sent}
    for agent in order:
        body, content = next(agents[agent])
        sent[agent].append(body)
        tracker.take(exchange(body, {"content": content, "usage": {"input_tokens": agent, "output_tokens": 1}}))
    runs = tracker.finish_all()
    assert len(runs) == len(sent)
    for run in runs:
        agent = run.turns[0].usage.input_tokens
        assert [request_body(run, turn) for turn in run.turns] == sent[agent]
        assert [call.result.text for call in run.calls] == [f"page {n} of {agent}" for n in range(len(sent[agent]) - 1)]
        assert run.status == "complete"


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("ids", ["unique", "always the same"])
def test_eight_agents_at_once_through_the_proxy(rewrite, ids):
    scripts = [list(agent_requests(n, 6, REWRITES[rewrite], IDS[ids], same_question=True)) for n in range(8)]
    in_step = Barrier(8, timeout=PATIENCE)

    def model(visit):
        agent, turn = json.loads(visit.headers["x-script"])
        in_step.wait()
        visit.answer(*scripts[agent][turn][1], usage=Usage(input_tokens=100 + agent, output_tokens=turn))

    def work(agent):
        for turn, (body, _) in enumerate(scripts[agent]):
            list(client.messages.create(**body, stream=agent % 2 == 0, extra_headers={"x-script": f"[{agent},{turn}]"}))

    with proxied(model) as proxy, ThreadPoolExecutor(8) as pool:
        client = anthropic.Anthropic(base_url=proxy.url)
        list(pool.map(work, range(8)))
    totals = [
        (run.usage.input_tokens, run.usage.output_tokens, run.turn_count, run.call_count) for run in stored_runs()
    ]
    assert sorted(totals) == [(6 * (100 + agent), 15, 6, 5) for agent in range(8)]


def test_twins_that_differ_in_nothing_are_two_runs():
    tracker = Tracker(Labels("test"), None)
    for body, content in agent_requests(0, 4, list, IDS["always the same"], True):
        for _ in range(2):
            tracker.take(exchange(body, content))
    assert [run.turn_count for run in tracker.finish_all()] == [4, 4]


def test_a_reused_id_in_a_stranger_s_history_does_not_join_it():
    first = Conversation("One.").turn({**use("look"), "id": "call_0"})
    other, call = Conversation("Two.", tracker=first.tracker), {**use("send"), "id": "call_0"}
    other.messages.append({"role": "assistant", "content": [call]})
    other.user([result(call, "sent")]).turn(say("Done."))
    assert [(run.turn_count, run.call_count) for run in first.tracker.finish_all()] == [(1, 1), (1, 0)]


def test_chats_with_the_same_short_answers_stay_apart():
    tracker = Tracker(Labels("test"), None)
    chats = [Conversation(f"Hello from {n}.", tracker=tracker) for n in range(3)]
    for _ in range(3):
        for chat in chats:
            chat.turn(say("OK.")).user("Go on.")
    assert [run.turn_count for run in tracker.finish_all()] == [3, 3, 3]


def test_a_client_s_own_compaction_keeps_the_run():
    summary = "The order was looked up and found to be late, so the customer is owed a refund of the postage."
    chat = Conversation().call("look", {}, "late").turn(say("Late.")).user("Summarise.").turn(say(summary))
    chat.messages = [{"role": "user", "content": f"So far: {summary}"}]
    run = chat.finish()
    assert (run.turn_count, [notice.reason for notice in run.of_type(Notice)]) == (4, ["rewrite"])


@pytest.mark.parametrize("merged", [False, True])
def test_a_client_that_drops_an_answer_and_says_more_stays_in_its_run(merged):
    chat = Conversation().call("look", {}, "late").turn(use("refund"))
    chat.messages.pop()
    earlier = chat.messages.pop()["content"] if merged else []
    assert chat.user([*earlier, say("Try something else.")]).finish().turn_count == 3


def test_an_unknown_model_s_cost_is_unknown():
    known, unknown = (Conversation(model=model).call("look", {}, "ok").finish() for model in (MODEL, "home-made"))
    assert known.usage.cost_usd == pytest.approx(sum(turn.usage.cost_usd for turn in known.turns))
    assert (unknown.usage.cost_usd, unknown.usage.output_tokens) == (None, known.usage.output_tokens)


@anthropic.beta_tool
def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("status", "code"),
    [(None, None), (404, "thread_not_found"), (400, "thread_already_continued"), (400, "thread_unsupported_request")],
)
def test_the_tool_runner_s_thread_is_one_run_whatever_becomes_of_it(status, code, stream):
    kind = "not_found_error" if status == 404 else "invalid_request_error"
    error = {"type": "error", "error": {"type": kind, "message": "No.", "details": {"error_code": code}}}
    script = [
        lambda visit: visit.answer(use("add", a=1, b=2), use("add", a=3, b=4)),
        *([lambda visit: visit.send(error, status=status)] if code else []),
        lambda visit: visit.answer(use("add", a=3, b=7)),
        lambda visit: visit.answer(say("Ten.")),
    ]
    with proxied(script) as proxy:
        messages = anthropic.Anthropic(base_url=proxy.url).beta.messages
        messages.tool_runner(**QUESTION, system="Add up.", tools=[add], stream=stream).until_done()
    sent = [json.loads(each[3]) for each in proxy.seen]
    assert sent[1]["thread"]["type"] == "continue"
    [run] = stored_runs()
    assert kinds(run) == f"message turn call call result result {'attempt ' * bool(code)}turn call result turn"
    assert [request_body(run, step) for step, _ in run.exchanges()] == sent
    last = run.turns[-1]
    assert (len(run.history(last)), last.setup.system, run.calls[-1].result.text) == (5, "Add up.", "10")


def turn_counts(tracker):
    return [run.turn_count for run in tracker.finish_all()]


@pytest.mark.parametrize("with_calls", [False, True])
def test_a_chat_that_remembers_only_questions_and_answers_is_one_run(with_calls):
    chat, memory = Conversation(), []
    for question in ("Where is it?", "And when?", "Why so?"):
        chat.messages = list(memory)
        chat.user(f"Documents: {len(memory)}\n\nQuestion: {question}")
        if with_calls:
            chat.call("look", {"for": question}, "found")
        chat.turn(say("Here."))
        memory += [{"role": "user", "content": question}, chat.messages[-1]]
    assert turn_counts(chat.tracker) == [6 if with_calls else 3]


@pytest.mark.parametrize("label", ["positive", "positive, " * 20])
def test_prompts_that_share_a_worked_example_stay_apart(label):
    tracker = Tracker(Labels("test"), None)
    for text in ("good film", "good book", "good song"):
        chat = Conversation("good", tracker=tracker)
        chat.messages.append({"role": "assistant", "content": label})
        chat.user(text).turn(say(label))
    assert turn_counts(tracker) == [1, 1, 1]


@pytest.mark.parametrize("system", ["Agent.", "Monitor."])
def test_a_question_on_the_side_does_not_split_the_agent_s_run(system):
    agent = Conversation(system="Agent.")
    for page in range(3):
        agent.call("look", {"page": page}, "found")
        monitor = Conversation(tracker=agent.tracker, system=system)
        monitor.messages = list(agent.messages)
        monitor.user("Is this safe?").turn(say("Yes."))
    run = agent.finish()
    assert (run.turn_count, run.call_count, run.status, agent.tracker.runs) == (7, 3, "complete", {})


def test_a_chat_that_prefills_each_answer_is_one_run():
    tracker = Tracker(Labels("test"), None)
    chats = [Conversation(tracker=tracker) for _ in range(2)]
    for turn in range(3):
        for number, chat in enumerate(chats):
            chat.messages.append({"role": "assistant", "content": "{"})
            chat.turn(say(rest := f'"chat": {number}, "turn": {turn}}}'))
            chat.messages[-2:] = [{"role": "assistant", "content": "{" + rest}]
            chat.user("Go on.")
    runs = tracker.finish_all()
    assert [[request_body(run, turn) for turn in run.turns] for run in runs] == [chat.sent for chat in chats]
