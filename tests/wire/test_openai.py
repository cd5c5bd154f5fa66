"""OpenAI's formats, and the liberties that compatible servers take with them."""

import json

import pytest
from openai.types.chat import ChatCompletion

from tracer.demo.scripted import say, use
from tracer.model import Message, Notice, Usage, has_media
from tracer.record.exchange import Exchange
from tracer.record.tracker import Labels, Tracker
from tracer.wire import APIS, CHAT, RESPONSES, Reply, answer_of, request_body
from tracer.wire.sse import write_event

ASK = {"role": "user", "content": "Weather?"}


def piece(name=None, arguments=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


def chunks(*choices):
    return b"".join(write_event({"id": "c", "choices": [each]}) for each in choices) + b"data: [DONE]\n\n"


def record(api, *pairs):
    """Runs from (request, answer) pairs. Each request must come back as it was sent."""
    tracker = Tracker(Labels("test"), None)
    for body, answer in pairs:
        answer = answer if isinstance(answer, dict) else api.write_reply(answer)
        exchange = Exchange(
            api.name, api.path, {}, json.dumps(body).encode(), 0, 200, {}, [json.dumps(answer).encode()]
        )
        live, step = tracker.take(exchange)
        assert request_body(live.builder.run, step) == body
    return tracker.finish_all()


A, B = '{"x": 1}', '{"x": 2}'


@pytest.mark.parametrize(
    "deltas",
    [
        [[piece("f", "", index=0, id="a")], [piece("f", A, index=0, id="a")], [piece("f", B, index=1, id="b")]],
        [[piece("f", A, index=0, id="a"), piece("f", B, index=1, id="b")]],
        [[piece("f", A, index=0, id="a")], [piece("f", B, index=0, id="b")]],
        [[piece("f", A), piece("f", B)]],
        [[piece("f", A, index=0, id="same")], [piece("f", B, index=0, id="same")]],
        [
            [piece("f", A[:3], index=0), piece("f", B[:3], index=1)],
            [piece("", B[3:], index=1), piece("", A[3:], index=0)],
        ],
        [[piece("f", {"x": 1}, index=0, id="a"), piece("f", {"x": 2}, index=1, id="b")]],
    ],
    ids=["repeated id", "one chunk", "one index", "no id or index", "one id", "interleaved", "objects"],
)
def test_two_calls_stay_two(deltas):
    reply = CHAT.read_reply(CHAT.read_stream(chunks(*({"delta": {"tool_calls": each}} for each in deltas))).document)
    assert [(block["name"], block["input"]) for block in reply.content] == [("f", {"x": 1}), ("f", {"x": 2})]
    assert (reply.stop_reason, reply.usage) == ("tool_use", Usage())


def test_several_choices_stay_apart_and_the_run_follows_the_one_sent_back():
    pieces = [(1, "Ra"), (0, "Su"), (1, "in"), (0, "n")]
    completion = CHAT.read_stream(chunks(*({"index": n, "delta": {"content": text}} for n, text in pieces))).document
    following = [ASK, {"role": "assistant", "content": "Rain"}, {"role": "user", "content": "Sure?"}]
    [run] = record(CHAT, ({"messages": [ASK]}, completion), ({"messages": following}, Reply([say("Yes")])))
    assert run.turns[0].content == [say("Sun"), {"type": "choice", "index": 1, "content": [say("Rain")]}]
    rewritten = ChatCompletion.model_validate(answer_of(run.turns[0]).document)
    assert [choice.message.content for choice in rewritten.choices] == ["Sun", "Rain"]


@pytest.mark.parametrize("ids", [["", ""], ["0", "0"], ["mine_1", "mine_2"]])
def test_calls_without_ids_of_their_own_get_their_results(ids):
    given = "0" if "0" in ids else ""
    first = CHAT.write_reply(Reply([{**use("f", x=x), "id": given} for x in (1, 2)]))
    calls = [piece("f", arguments, id=each) for each, arguments in zip(ids, (A, B), strict=True)]
    results = [{"role": "tool", "tool_call_id": each, "content": text} for each, text in zip(ids, "ab", strict=True)]
    second = [ASK, {"role": "assistant", "tool_calls": calls}, *results]
    [run] = record(CHAT, ({"messages": [ASK]}, first), ({"messages": second}, Reply([say("Done")])))
    assert [(call.arguments["x"], call.result.text) for call in run.calls] == [(1, "a"), (2, "b")]
    assert (run.status, run.of_type(Notice)) == ("complete", [])


def test_opening_system_messages_and_tools_are_the_setup():
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}]}
    tools = [{"type": "function", "function": {"name": "f", "description": "Eff.", "parameters": {"type": "object"}}}]
    body = {"tools": tools, "messages": [{"role": "developer", "content": "Be brief."}, picture]}
    [run] = record(CHAT, (body, Reply([use("f")])))
    assert (run.turns[0].setup.system, run.calls[0].tool.input_schema) == ("Be brief.", {"type": "object"})
    assert [has_media(message.content) for message in run.of_type(Message)] == [True]


@pytest.mark.parametrize("api", [CHAT, RESPONSES])
def test_cached_tokens_are_not_input_and_cost_less(api):
    def usage_of(usage):
        return record(api, ({api.history_field: [ASK]}, Reply(model="gpt-4o", usage=usage)))[0].usage

    cached = usage_of(Usage(input_tokens=100, output_tokens=0, cache_read_tokens=900))
    assert (cached.input_tokens, cached.cache_read_tokens) == (100, 900)
    assert 0 < cached.cost_usd < usage_of(Usage(input_tokens=1000, output_tokens=0)).cost_usd
    assert usage_of(Usage()) == Usage()


@pytest.mark.parametrize("given", [{"input": "Hi"}, {"input": [ASK]}, {"input": []}, {"input": ""}, {}])
def test_input_is_rebuilt_as_it_was_sent(given):
    [run] = record(RESPONSES, ({"model": "m", **given}, Reply([say("Hello")])))
    assert len(run.of_type(Message)) == bool(given.get("input"))


@pytest.mark.parametrize("link", ["previous_response_id", "conversation", "item_reference"])
def test_history_that_the_server_holds_makes_one_run_each(link):
    firsts, seconds = [], []
    for name in "ab":
        call = use("f", city=name)
        answer = RESPONSES.write_reply(Reply([say("Looking."), call], id=f"resp_{name}"))
        output = {"type": "function_call_output", "call_id": call["id"], "output": f"sun in {name}"}
        held = {"conversation": {"id": name}} if link == "conversation" else {}
        references = [ASK, *({"type": "item_reference", "id": item["id"]} for item in answer["output"])]
        second = {"input": [*references * (link == "item_reference"), output], **held}
        second |= {link: answer["id"]} if link == "previous_response_id" else {}
        firsts.append(({"input": "Weather?", **held}, answer))
        seconds.append((second, Reply([say("Sunny")], id=f"resp_{name}2")))
    runs = record(RESPONSES, *firsts, *seconds)
    assert [(run.calls[0].result.text, run.turn_count, run.status) for run in runs] == [
        ("sun in a", 2, "complete"),
        ("sun in b", 2, "complete"),
    ]
    assert [len(run.history(run.turns[1])) for run in runs] == [4, 4]


def test_only_what_the_client_must_answer_is_a_call():
    output = [
        {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": "q"}},
        {"type": "mcp_call", "id": "m", "name": "find", "arguments": "{}", "output": "ORD-1"},
        {"type": "shell_call", "id": "s", "call_id": "hosted", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "id": "o", "call_id": "hosted", "output": [{"stdout": "a"}]},
        {"type": "custom_tool_call", "call_id": "1", "name": "sql", "input": "SELECT 1"},
        {"type": "apply_patch_call", "id": "p", "call_id": "2", "operation": {"path": "a"}},
        {"type": "function_call", "call_id": "3", "namespace": "crm", "name": "get", "arguments": "{oops"},
    ]
    tools = [{"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "get"}]}]
    [run] = record(RESPONSES, ({"input": "Go", "tools": tools}, {"output": output}))
    assert [(call.name, call.arguments) for call in run.calls] == [
        ("sql", {"input": "SELECT 1"}),
        ("apply_patch", {"path": "a"}),
        ("crm.get", "{oops"),
    ]
    assert run.calls[2].tool is not None


@pytest.mark.parametrize("api", APIS.values(), ids=list(APIS))
def test_a_turn_can_be_said_in_any_api(api):
    [run] = record(CHAT, ({"messages": [ASK]}, Reply([say("Cut"), use("f", x=1)], stop_reason="max_tokens")))
    reply = api.read_reply(answer_of(run.turns[0], api).document)
    assert (reply.content, reply.stop_reason) == (run.turns[0].content, "max_tokens")
