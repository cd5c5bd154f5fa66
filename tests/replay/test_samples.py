import contextlib
import json

import anthropic
import httpx2
import openai
import pytest

from tests.support import ROOT, cassettes, needs_shared
from tracer.demo.scenarios import SCENARIOS
from tracer.formats import read_runs, trace
from tracer.record.clients import Watcher
from tracer.record.tracker import Labels, Tracker
from tracer.replay.fixture import Replay
from tracer.wire import api_for

SAMPLES = ROOT / "sample_traces"


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.jsonl")), ids=lambda path: path.name)
def test_every_sample_replays_against_its_agent(path, replay, no_sockets):
    (recorded,) = read_runs(path)
    (scenario,) = (each for each in SCENARIOS if each.name == recorded.name)
    scenario.agent(replay.client(path))
    run = replay.run
    assert [(call.name, call.arguments) for call in run.calls] == [(c.name, c.arguments) for c in recorded.calls]
    assert [(each.verdict, each.rule) for each in run.decisions] == [(d.verdict, d.rule) for d in recorded.decisions]
    assert (run.turn_count, run.usage.total_tokens) == (recorded.turn_count, recorded.usage.total_tokens)


def parsed(client, path, body):
    """What the SDK makes of the answer to a request."""
    api = api_for("POST", path).name
    if api == "anthropic":
        messages = client.beta.messages
        known = {"model": body["model"], "max_tokens": 1, "messages": [], "extra_body": body}
        if not body.get("stream"):
            return messages.create(**known).to_dict(warnings=False)
        with messages.stream(**known) as stream:
            return stream.get_final_message().to_dict(warnings=False)
    resource = client.responses if api == "openai-responses" else client.chat.completions
    known = {"model": body["model"], **({} if api == "openai-responses" else {"messages": []})}
    answer = resource.create(**known, stream=bool(body.get("stream")), extra_body=body)
    return [each.to_dict(warnings=False) for each in (answer if body.get("stream") else [answer])]


def outcomes(client, exchanges, flip=False):
    found = []
    for each in exchanges:
        body = json.loads(each.request)
        try:
            found.append(parsed(client, each.target, {**body, "stream": not body.get("stream")} if flip else body))
        except (anthropic.APIError, openai.APIError) as error:
            found.append((type(error), error.body))
    return found


def corpus(folder):
    return [f"{folder}/{path.name}" for path in sorted((cassettes.CORPUS / folder).glob("*"))]


@needs_shared
@pytest.mark.parametrize("name", corpus("anthropic") + corpus("openai"))
def test_real_exchanges_parse_the_same_after_a_replay(name, tmp_path):
    is_anthropic = name.startswith("anthropic")
    exchanges = [each for each in cassettes.read(name) if api_for(each.method, each.target)]
    exchanges = [each for each in exchanges if (api_for("POST", each.target).provider == "anthropic") == is_anthropic]
    pending = iter(exchanges)

    def original(_):
        each = next(pending)
        return httpx2.Response(each.status, headers=each.headers, stream=httpx2.ByteStream(each.body))

    tracker = Tracker(Labels("test"), None)
    http_client = httpx2.Client(transport=httpx2.MockTransport(original))
    client = (anthropic.Anthropic if is_anthropic else openai.OpenAI)(http_client=http_client, max_retries=0)
    with contextlib.closing(Watcher(tracker.take)) as watcher:
        expected = outcomes(watcher.wrap(client), exchanges)
    path = tmp_path / "real.trace.jsonl"
    path.write_bytes(b"".join(trace.write(tracker.finish_all())))

    replay = Replay()
    assert outcomes(replay.client(path, max_retries=0), exchanges) == expected != []
    replay.finish()
    if is_anthropic and "incomplete-partial-json" not in name:  # only a stream can hold half of an object
        replay = Replay()
        flipped = outcomes(replay.client(path, max_retries=0), exchanges, flip=True)
        assert list(map(essence, flipped)) == list(map(essence, expected))
        replay.finish()
    replay = Replay()
    replay.resend(path)
    replay.finish()


def essence(outcome):
    """A stream leaves the SDK with nulls that a whole body does not have."""
    if isinstance(outcome, dict):
        return {key: essence(value) for key, value in outcome.items() if value is not None}
    return [essence(each) for each in outcome] if isinstance(outcome, list) else outcome
