"""`logprobs` spell an answer out again, so a key can stand in them a few letters at a time."""

import json
import re

import openai
import pytest

import tracer
from tests.support import cli
from tracer.demo.scripted import say
from tracer.proxy.http import respond
from tracer.proxy.server import Server
from tracer.wire import CHAT, RESPONSES, Answer, Reply, api_for
from tracer.wire.sse import write_event

KEY = "sk-proj-" + "Zq7Lm2Xw9Rt4" * 3
TELLING, HARMLESS = f"It is {KEY}.", "It is nine o'clock."
QUESTION = {"role": "user", "content": "What is it?"}


def tokens(text):
    each = ({"token": piece, "logprob": -0.5, "bytes": list(piece.encode())} for piece in re.findall(".{1,3}", text))
    return [{**token, "top_logprobs": [token]} for token in each]


def document(api, text, spelled):
    answer = api.write_reply(Reply(content=[say(text)], model="gpt-4o"))
    if api is CHAT:
        answer["choices"][0]["logprobs"] = {"content": tokens(spelled)}
    else:
        answer["output"][0]["content"][0]["logprobs"] = tokens(spelled)
    return answer


def chat_stream(text, spelled):
    """Two choices, whose tokens take turns."""
    choices = [{"index": 0, "delta": {"content": text}}]
    for token in tokens(spelled):
        choices += [
            {"index": n, "delta": {}, "logprobs": {"content": each}} for n, each in enumerate([[token], tokens(" ")])
        ]
    return b"".join(write_event({"choices": [choice]}) for choice in choices) + b"data: [DONE]\n\n"


def record(api, text, spelled, *, stream=False, cut=0):
    """Two turns, so that the first answer is also sent back."""

    async def model(request, sink):
        asked = api_for(request.method, request.target)
        response = asked.write_response(Answer(document(asked, text, spelled)), stream=stream)
        body = chat_stream(text, spelled) if stream and asked is CHAT else response.body
        respond(sink, 200, body[: len(body) - cut], response.headers)

    with Server(model) as server, tracer.record() as rec:
        client, history = rec.wrap(openai.OpenAI(base_url=server.url)), [QUESTION]
        for _ in range(2):
            create = (client.chat.completions if api is CHAT else client.responses).with_raw_response.create
            answer = create(model="gpt-4o", stream=stream, **{api.history_field: history})
            assert b"top_logprobs" in answer.http_response.read()
            history += [*api.read_reply(document(api, text, spelled)).messages, QUESTION]
    return rec.runs


def spelled_in(runs):
    bodies = [response.body.decode() for run in runs for response in run.responses.values()]
    everything = "".join([*bodies, *(json.dumps(list(run.messages)) for run in runs)])
    return "".join(re.findall(r'"token": ?"([^"]*)"', everything)[::2]).replace(" ", "")


@pytest.mark.parametrize("api", [CHAT, RESPONSES], ids=lambda api: api.name)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "spelled"),
    [(TELLING, TELLING), ("No.", TELLING), (TELLING, TELLING.replace("-", "Ġ"))],
    ids=["in both", "in hidden reasoning", "in a tokeniser's spelling"],
)
def test_a_key_that_is_spelled_out_is_not_stored(api, stream, text, spelled):
    (run,) = record(api, text, spelled, stream=stream)
    assert run.turn_count == 2
    assert spelled_in([run]) == ""


def test_nor_is_it_from_an_answer_that_was_cut():
    runs = record(CHAT, TELLING, TELLING, cut=20)
    assert any(run.responses for run in runs)
    assert spelled_in(runs) == ""


@pytest.mark.parametrize("api", [CHAT, RESPONSES], ids=lambda api: api.name)
@pytest.mark.parametrize("stream", [False, True])
def test_other_logprobs_are_kept(api, stream):
    assert "Itisnineo'clock." in spelled_in(record(api, HARMLESS, HARMLESS, stream=stream))


def test_a_trace_from_elsewhere_loses_them_too(tmp_path):
    record(RESPONSES, HARMLESS, HARMLESS)
    trace = cli("export", "last").stdout
    assert json.dumps(tokens(HARMLESS)) in trace
    (path := tmp_path / "a.trace.jsonl").write_text(
        trace.replace(*(json.dumps(tokens(t)) for t in (HARMLESS, TELLING)))
    )
    assert "Lm2" not in spelled_in([tracer.load(path)])


def test_so_does_a_conversation_file(tmp_path):
    turn = [QUESTION, *document(RESPONSES, TELLING, TELLING)["output"]]
    (path := tmp_path / "a.json").write_text(json.dumps(turn * 2))
    assert spelled_in([tracer.load(path)]) == ""
