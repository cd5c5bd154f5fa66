"""`rec.wrap`, with the real SDKs."""

import asyncio
import base64
import json
import struct
import subprocess
import sys
import zlib

import anthropic
import openai
import pytest

import tracer
from tests.support import MODEL
from tests.support.network import QUESTION, answers, closed_port, events, kinds, stored_runs, upstream
from tracer.demo.scripted import say, use
from tracer.errors import TracerError
from tracer.model import Attempt
from tracer.record.clients import Watcher
from tracer.wire import ANTHROPIC, CHAT

SDKS = {
    "anthropic": (anthropic.Anthropic, anthropic.AsyncAnthropic, lambda client: client.messages, QUESTION),
    "chat": (openai.OpenAI, openai.AsyncOpenAI, lambda client: client.chat.completions, QUESTION),
    "responses": (openai.OpenAI, openai.AsyncOpenAI, lambda client: client.responses, {"model": MODEL, "input": "Hi"}),
}
every_sdk = pytest.mark.parametrize(("sync", "asynchronous", "resource", "question"), SDKS.values(), ids=list(SDKS))


def hello(visit):
    visit.answer(say("Hello."), id="the_id")


def every_way(resource, question):
    raw = resource.with_raw_response.create(**question)
    with resource.with_streaming_response.create(**question) as response:
        lazily = type(response), response.parse()
    stream = resource.create(**question, stream=True)
    with resource.stream(**question) as helper:
        helped = [event.type for event in helper]
    return resource.create(**question), type(raw), raw.parse(), lazily, type(stream), list(stream), helped


async def every_async_way(resource, question):
    raw = await resource.with_raw_response.create(**question)
    async with resource.with_streaming_response.create(**question) as response:
        lazily = type(response), await response.parse()
    stream = await resource.create(**question, stream=True)
    async with resource.stream(**question) as helper:
        helped = [event.type async for event in helper]
    return await resource.create(**question), type(raw), lazily, type(stream), [e async for e in stream], helped


@every_sdk
async def test_wrap_changes_no_return_value(sync, asynchronous, resource, question):
    with upstream(hello) as model, tracer.record() as rec:
        plain, waiting = sync(base_url=model.url), asynchronous(base_url=model.url)
        wrapped = rec.wrap(rec.wrap(plain)).with_options(timeout=99)
        assert type(wrapped) is sync
        assert every_way(resource(wrapped), question) == every_way(resource(plain), question)
        async with rec.wrap(waiting) as wrapped:
            assert await every_async_way(resource(wrapped), question) == await every_async_way(
                resource(waiting), question
            )
        assert waiting.is_closed()
    assert [(run.turns[0].text, run.usage.output_tokens) for run in stored_runs()] == [("Hello.", 5)] * 10


@every_sdk
def test_wrap_changes_no_exception(sync, asynchronous, resource, question):
    def raised(client):
        with pytest.raises((anthropic.APIError, openai.APIError)) as caught:
            resource(client).create(**question)
        return caught.type, str(caught.value)

    refusing = upstream(lambda visit: visit.send(CHAT.write_error("invalid_request_error", "No."), status=400))
    with refusing as model, closed_port() as nowhere, upstream(lambda visit: visit.wait_for_hangup()) as silent:
        with tracer.record() as rec:
            for url, timeout in ((model.url, 60), (nowhere, 60), (silent.url, 0.2)):
                client = sync(base_url=url, max_retries=0, timeout=anthropic.Timeout(60, read=timeout))
                assert raised(rec.wrap(client)) == raised(client)
        assert [attempt.failure for attempt in rec.run.of_type(Attempt)] == ["http_error", "unreachable", "hangup"]


@every_sdk
async def test_a_cancelled_request_is_a_hangup(sync, asynchronous, resource, question):
    with upstream(lambda visit: visit.wait_for_hangup()) as model, tracer.record() as rec:
        task = asyncio.create_task(resource(rec.wrap(asynchronous(base_url=model.url))).create(**question))
        while not model.seen:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert (rec.run.name, rec.run.steps[-1].failure) == ("Hi", "hangup")


@every_sdk
def test_labels_name_the_run_and_are_not_sent(sync, asynchronous, resource, question):
    with upstream(hello) as model, tracer.record("default") as rec:
        client = rec.wrap(sync(base_url=model.url, default_headers={"X-Tracer-Run": "mine", "x-other": "1"}))
        resource(client).create(**question, extra_headers={"X-Tracer-Tags": "a=1"})
    assert (rec.run.name, rec.run.tags) == ("mine", {"a": "1"})
    assert [name.lower() for name in model.seen[0][2] if "tracer" in name.lower() or "other" in name] == ["x-other"]


@every_sdk
def test_a_gate_stops_a_request_before_it_is_sent(sync, asynchronous, resource, question):
    gated, kept = [], []

    def gate(exchange):
        gated.append(json.loads(exchange.request_body))
        raise TracerError("Enough.")

    with upstream(hello) as model, pytest.raises(TracerError, match="Enough"):
        resource(Watcher(kept.append, gate).wrap(sync(base_url=model.url))).create(**question)
    assert (gated, kept, model.seen) == ([question], [], [])


def test_a_stream_left_open_is_kept_as_far_as_it_was_read():
    def stalling(visit):
        visit.begin()
        visit.chunk(events(CHAT, say("Hello."))[0])
        visit.wait_for_hangup()

    with upstream(stalling) as model:
        with tracer.record() as rec:
            stream = rec.wrap(openai.OpenAI(base_url=model.url)).chat.completions.create(**QUESTION, stream=True)
            next(stream)
        stream.close()
    assert (rec.run.steps[-1].failure, rec.run.steps[-1].text) == ("hangup", "Hello.")


def test_a_tool_s_error_is_not_the_api_s():
    with upstream(answers([use("divide")], [say("Sorry.")])) as model, tracer.record() as rec:
        client = rec.wrap(openai.OpenAI(base_url=model.url))
        message = client.chat.completions.create(**QUESTION).choices[0].message
        [call] = message.tool_calls
        rec.decide(call, "allow", rule="read-only")
        with pytest.raises(ZeroDivisionError), rec.call(call):
            divmod(1, 0)
        history = [*QUESTION["messages"], message, {"role": "tool", "tool_call_id": call.id, "content": "no"}]
        client.chat.completions.create(model=MODEL, messages=history)
    run = rec.run
    assert (kinds(run), run.status) == ("message turn call decision result turn", "complete")
    assert run.calls[0].result.failed
    assert "ZeroDivisionError" in run.calls[0].traceback


def aws_frame(event):
    """One message of an AWS event stream."""
    payload = json.dumps({"bytes": base64.b64encode(event.partition(b"data: ")[2]).decode()}).encode()
    fields = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def cloud(visit):
    if not visit.path.endswith("response-stream"):
        return hello(visit)
    frames = map(aws_frame, events(ANTHROPIC, say("Hello.")))
    return visit.send(b"".join(frames), {"content-type": "application/vnd.amazon.eventstream"})


AWS = {
    "aws_access_key": "dummy",
    "aws_secret_key": "dummy",
    "aws_session_token": "t0ken" * 5,
    "aws_region": "us-east-1",
}
GOOGLE = {"access_token": "t0ken" * 5, "project_id": "p", "region": "us-east5"}


@pytest.mark.parametrize(("name", "credentials"), [("AnthropicBedrock", AWS), ("AnthropicVertex", GOOGLE)])
async def test_cloud_clients(name, credentials, db, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with upstream(cloud) as model, tracer.record() as rec:
        options = {"base_url": model.url, "default_headers": {"x-tracer-run": name}, **credentials}
        client, waiting = (rec.wrap(getattr(anthropic, kind)(**options)) for kind in (name, f"Async{name}"))
        assert client.messages.create(**QUESTION).content[0].text == "Hello."
        with client.messages.stream(**QUESTION) as stream:
            assert stream.get_final_text() == "Hello."
        async with waiting.messages.stream(**QUESTION) as stream:
            assert await stream.get_final_text() == "Hello."
    assert [(run.name, run.turns[0].text, run.turns[0].request.params["model"]) for run in rec.runs] == [
        (name, "Hello.", MODEL)
    ] * 3
    assert all(run.usage.cost_usd for run in rec.runs)
    assert not any("tracer" in str(headers) for _, _, headers, _ in model.seen)
    assert b"t0ken" not in db.read_bytes()


def test_wrapping_an_openai_client_does_not_import_anthropic():
    code = "import sys, openai, tracer; tracer.record().wrap(openai.OpenAI()); sys.exit('anthropic' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_clients_can_be_wrapped():
    with tracer.record() as rec, pytest.raises(TracerError, match="not Messages"):
        rec.wrap(anthropic.Anthropic().messages)


@every_sdk
def test_a_stream_is_handed_in_at_its_last_event_even_if_it_is_never_closed(sync, asynchronous, resource, question):
    exchanges = []
    with upstream(hello) as model:
        client = Watcher(exchanges.append).wrap(sync(base_url=model.url))
        stream = resource(client).create(**question, stream=True)
        chunks, body = stream.response.iter_bytes(), b""
        while len(body) < int(stream.response.headers["content-length"]):
            body += next(chunks)
        assert [(each.ending, b"".join(each.chunks)) for each in exchanges] == [("complete", body)]
        stream.close()
    assert len(exchanges) == 1
