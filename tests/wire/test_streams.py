"""Stream assembly, for all three APIs."""

import json

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import MODEL
from tests.support.network import QUESTION, STREAM, document, events
from tracer.demo.scripted import say, use
from tracer.record.exchange import Exchange
from tracer.record.tracker import Labels, Tracker
from tracer.wire import ANTHROPIC, APIS, CHAT, RESPONSES, Answer
from tracer.wire.sse import read_events, write_event

every_api = pytest.mark.parametrize("api", APIS.values(), ids=list(APIS))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
arguments = st.dictionaries(st.text(max_size=4), values, max_size=3)
contents = st.builds(
    lambda words, calls: [
        say(words),
        *({"type": "tool_use", "id": f"c{n}", "name": "f", "input": each} for n, each in enumerate(calls)),
    ],
    st.text(min_size=1),
    st.lists(arguments, max_size=3),
)


def in_pieces(event, size):
    """The same delta, spread over several events."""

    def cut(text):
        return [text[start : start + size] for start in range(0, len(text), size)]

    if event.get("type") == "content_block_delta":
        field = "text" if "text" in event["delta"] else "partial_json"
        return [{**event, "delta": {**event["delta"], field: piece}} for piece in cut(event["delta"][field])]
    if event.get("type", "").endswith(".delta"):
        return [{**event, "delta": piece} for piece in cut(event["delta"])]
    delta = event["choices"][0]["delta"] if event.get("choices") else {}
    if delta.get("content"):
        deltas = [{"content": piece} for piece in cut(delta["content"])]
    elif "tool_calls" in delta:
        [call] = delta["tool_calls"]
        pieces = [{"index": call["index"], "function": {"arguments": p}} for p in cut(call["function"]["arguments"])]
        deltas = [{"tool_calls": [each]} for each in ({**call, "function": {"name": "f"}}, *pieces)]
    else:
        return [event]
    return [{**event, "choices": [{"index": 0, "delta": each}]} for each in deltas]


def spread(api, content, size):
    whole = read_events(api.write_stream(Answer(document(api, *content))))
    return [piece for _, event in whole if event for piece in in_pieces(event, size)]


def recorded(api, body):
    request = json.dumps({"model": MODEL, api.history_field: QUESTION["messages"]}).encode()
    live, step = Tracker(Labels("test"), None).take(Exchange(api.name, api.path, {}, request, 0, 200, STREAM, [body]))
    return live.builder.run, step


@every_api
@given(content=contents, size=st.integers(1, 9), newline=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_an_answer_is_the_same_however_it_was_cut_up(api, content, size, newline):
    lines = [f": hi\ndata:{json.dumps(event, ensure_ascii=False)}\n\n" for event in spread(api, content, size)]
    answer = api.read_stream("".join(lines).encode().replace(b"\n", newline))
    reply = api.read_reply(answer.document)
    assert (answer.failure, answer.leftovers, reply.content) == (None, [], content)
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 5)


@every_api
@given(content=contents, data=st.data())
def test_a_stream_that_stops_early_is_never_whole(api, content, data):
    sent = spread(api, content, 3)
    body = b"".join(map(write_event, sent[:-1] if api is CHAT else sent))
    answer = api.read_stream(body[: data.draw(st.integers(0, len(body) - 3))])
    assert answer.failure == "cut_short"
    assert api.read_stream(api.write_stream(answer)).failure == "cut_short"
    if answer.document and answer.document.get("choices", True):
        words = "".join(block.get("text", "") for block in api.read_reply(answer.document).content)
        assert content[0]["text"].startswith(words)


def damage(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 4)):
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value[key] = damage(value[key], data)
        return value
    return data.draw(values)


@every_api
@given(data=st.data())
def test_a_stream_with_any_values_in_any_place_is_still_recorded(api, data):
    sent = spread(api, [say("Hello sk-ant-api03-abcdefghijkl"), use("f", a=1)], 20)
    for _ in range(3):
        place = data.draw(st.integers(0, len(sent) - 1))
        sent[place] = damage(sent[place], data)
    _, step = recorded(api, b"".join(map(write_event, sent)))
    assert step.kind in ("turn", "attempt")


@every_api
@pytest.mark.parametrize("whole", [True, False])
def test_a_key_split_over_events_is_masked_in_the_stored_stream(api, whole):
    sent = spread(api, [say("It is sk-ant-api03-QQQQQQQQQQQQQQQQ.")], 4)
    last_delta = max(place for place, event in enumerate(sent) if "QQ" in str(event.get("delta", event.get("choices"))))
    run, step = recorded(api, b"".join(map(write_event, sent if whole else sent[: last_delta + 1])))
    assert (step.kind, step.text[:14]) == ("turn" if whole else "attempt", "It is [secret:")
    assert b"QQ" not in run.responses[step.index].body


@every_api
def test_an_error_event_ends_the_answer(api):
    error = api.write_error("overloaded_error", "Busy")
    answer = api.read_stream(b"".join(events(api, say("Hi"))[:1]) + write_event(error, "error"))
    for each in (answer, api.read_stream(api.write_stream(answer))):
        assert (each.failure, api.read_error(each.error)) == ("stream_error", ("overloaded_error", "Busy"))


def test_anthropic_usage_overwrites_and_unknown_blocks_are_kept():
    novel = {"type": "hologram", "shape": [1, 2]}
    start = {"id": "m", "content": [], "novelty": 1, "usage": {"input_tokens": 9, "output_tokens": 1}}
    sent = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": novel},
        {"type": "content_block_start", "index": 1, "content_block": say("cut")},
        {"type": "content_block_stop", "index": 1, "incomplete": True},
        {"type": "message_delta", "delta": {}, "usage": {"input_tokens": None, "output_tokens": 7}},
        {"type": "message_stop"},
    ]
    message = ANTHROPIC.read_stream(b"".join(map(write_event, sent))).document
    assert message == {**start, "content": [novel], "usage": {"input_tokens": 9, "output_tokens": 7}}


def test_a_failed_response_keeps_its_usage():
    failed = {**document(RESPONSES), "status": "failed", "error": {"code": "server_error", "message": "Oops"}}
    run, step = recorded(RESPONSES, write_event({"type": "response.failed", "response": failed}))
    assert (step.failure, step.error_type, step.error, run.usage.input_tokens) == (
        "stream_error",
        "server_error",
        "Oops",
        10,
    )


@given(st.lists(st.sampled_from([b"data", b"data:", b"event:", b":", b" ", b"\n", b"\r", b"{}", b"\xff", b"\xc2\x85"])))
def test_events_are_split_as_the_sdks_http_library_splits_them(pieces):
    body = b"".join(pieces)
    response = httpx2.Response(200, headers=STREAM, content=body + b"\n\n\n", request=httpx2.Request("POST", "/"))
    assert [raw for raw, _ in read_events(body) if raw] == [e.data for e in httpx2.EventSource(response) if e.data]


def test_half_of_a_surrogate_pair_is_still_an_event():
    assert [event for _, event in read_events(b'data: {"text": "\\ud83d"}')] == [{"text": "\ud83d"}]
