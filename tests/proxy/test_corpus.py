"""Real traffic, played through the proxy."""

import json

import pytest

from tests.support import cassettes, needs_shared
from tests.support.network import ask, connect, proxied, stored_runs
from tracer.model import Exchanged
from tracer.wire import APIS, Answer, answer_of, api_for, request_body

pytestmark = needs_shared
FIGURES = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def playing(recorded):
    def play(visit):
        visit.begin(recorded.headers, recorded.status)
        for start in range(0, len(recorded.body), 997):
            visit.chunk(recorded.body[start : start + 997])
        visit.chunk(b"")

    return play


@pytest.mark.parametrize("expected", cassettes.expectations(), ids=lambda row: row["file"])
def test_every_exchange_arrives_unchanged_and_is_stored_with_its_figures(expected):
    exchanges = cassettes.read(expected["file"])
    mount = "/openai" if expected["file"].startswith("openai/") else ""
    with proxied([playing(each) for each in exchanges]) as proxy, connect(proxy.url) as connection:
        for each in exchanges:
            response = ask(connection, each.request, mount + each.target, method=each.method)
            assert (response.status, response.read()) == (each.status, each.body)
            assert each.headers.items() <= dict(response.getheaders()).items()
    assert [(path, body) for _, path, _, body in proxy.seen] == [(each.target, each.request) for each in exchanges]

    runs = stored_runs()
    assert sum(run.turn_count for run in runs) == expected["turns"]
    assert expected["calls"] in (None, sum(run.call_count for run in runs))
    for name in FIGURES:
        if expected[name] is not None:
            assert sum(getattr(run.usage, name) for run in runs if run.turn_count) == expected[name], name

    steps = [(run, step) for run in runs for step in run.steps if isinstance(step, Exchanged)]
    sent = [json.loads(each.request) for each in exchanges if api_for(each.method, each.target)]
    for (run, step), body in zip(steps, sent, strict=True):
        rebuilt = request_body(run, step)
        assert rebuilt == body or "[secret:" in json.dumps(rebuilt)

    for run in runs:
        for turn in run.turns:
            api = APIS[turn.request.api]
            original = api.read_response(run.responses[turn.index])
            assert (
                api.read_reply(api.read_stream(api.write_stream(Answer(original.document))).document).content
                == turn.content
            )
            made_up = api.read_reply(answer_of(turn).document)
            assert [b["input"] for b in made_up.content if b["type"] == "tool_use"] == [c.arguments for c in turn.calls]
