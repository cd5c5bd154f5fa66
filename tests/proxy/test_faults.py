"""Each fault reaches the other side as it would with no proxy, and is recorded as what it was."""

import asyncio
import http.client
import json
import socket
import threading
import time
from types import SimpleNamespace

import anthropic
import pytest

import tracer
from tests.support.network import (
    PATIENCE,
    QUESTION,
    STREAM,
    ask,
    closed_port,
    connect,
    events,
    eventually,
    kinds,
    post,
    proxied,
    proxy_to,
    stored_runs,
    upstream,
)
from tracer.demo.scripted import say
from tracer.model import Attempt
from tracer.wire import ANTHROPIC, request_body
from tracer.wire.sse import write_event

EVENTS = events(ANTHROPIC, say("Hello."))
OVERLOADED = ANTHROPIC.write_error("overloaded_error", "Overloaded")


def half_way_then(ending):
    def script(visit):
        visit.begin()
        visit.chunk(b"".join(EVENTS[:3]))
        assert visit.server.heard.wait(PATIENCE)
        ending(visit)

    return script


def finishing_with(data):
    return half_way_then(lambda visit: (visit.chunk(data), visit.chunk(b"")))


FAULTS = {
    "529": (lambda visit: visit.send(OVERLOADED, status=529), "http_error", "overloaded_error"),
    "gateway page": (lambda visit: visit.send(b"<h1>Bad gateway</h1>", {"server": "x"}, 502), "http_error", None),
    "error event": (finishing_with(write_event(OVERLOADED, "error")), "stream_error", "overloaded_error"),
    "cut short": (half_way_then(lambda visit: visit.chunk(b"")), "cut_short", None),
    "broken events": (finishing_with(b'event: content_block_delta\ndata: {"type": \xff\n\n'), "cut_short", None),
    "reset": (half_way_then(lambda visit: visit.reset()), "reset", None),
    "closed": (half_way_then(lambda visit: setattr(visit, "close_connection", True)), "reset", None),
    "broken chunking": (half_way_then(lambda visit: visit.wfile.write(b"zz\r\n")), "reset", None),
    "reset at once": (lambda visit: visit.reset(), "reset", None),
    "not http": (lambda visit: visit.wfile.write(b"hello\r\n\r\n"), "reset", None),
}


def outcome(client, model):
    """What the user of the SDK gets to see."""
    texts = []
    model.heard = threading.Event()
    try:
        for event in client.messages.create(**QUESTION, stream=True):
            if event.type == "content_block_delta":
                texts.append(event.delta.text)
                model.heard.set()
    except Exception as error:
        return texts, type(error)
    return texts, None


@pytest.mark.parametrize("way", ["proxy", "wrap"])
@pytest.mark.parametrize("fault", FAULTS)
def test_an_upstream_fault(fault, way):
    script, failure, error_type = FAULTS[fault]
    with upstream(script) as model:
        client = anthropic.Anthropic(base_url=model.url, max_retries=0)
        direct = outcome(client, model)
        with proxy_to(model.url) as proxy, tracer.record() as rec:
            watched = rec.wrap(client) if way == "wrap" else client.with_options(base_url=proxy.url)
            assert outcome(watched, model) == direct
    [run] = stored_runs()
    [attempt] = run.of_type(Attempt)
    # The SDK gives up on bytes that it cannot read, and whether its leaving or the body's end comes first is a race.
    assert attempt.failure in ((failure, "hangup") if fault == "broken events" else (failure,))
    assert (attempt.error_type, run.turn_count) == (error_type, 0)
    assert run.status == ("incomplete" if failure == "cut_short" else "failed")
    if direct[0]:
        assert (attempt.text, run.usage.input_tokens) == ("Hello.", 10)


@pytest.mark.parametrize("headers", [STREAM, {"content-length": "9999"}])
def test_a_reset_never_looks_like_a_clean_end(headers):
    def breaking(visit):
        visit.begin(headers)
        visit.chunk(EVENTS[0])
        visit.close_connection = True

    with proxied(breaking) as proxy, pytest.raises(http.client.IncompleteRead):
        post(proxy.url)


def test_an_upstream_that_refuses(caplog):
    with closed_port() as url, proxy_to(url.replace("//", "//me:hunter2secret@")) as proxy:
        for _ in range(2):
            with pytest.raises(anthropic.APIConnectionError):
                anthropic.Anthropic(base_url=proxy.url, max_retries=0).messages.create(**QUESTION)
    [run] = stored_runs()
    assert [attempt.failure for attempt in run.of_type(Attempt)] == ["unreachable"] * 2
    assert (caplog.text.count(f"cannot connect to {url}"), "hunter2" in caplog.text) == (1, False)


def test_retries_are_kept_with_the_turn_they_were_for():
    busy = lambda visit: visit.send(OVERLOADED, {"retry-after-ms": "1", "request-id": "req_1"}, 529)  # noqa: E731
    with proxied([busy, busy, lambda visit: visit.answer(say("Hello."))]) as proxy:
        anthropic.Anthropic(base_url=proxy.url).messages.create(**QUESTION)
    [run] = stored_runs()
    assert (kinds(run), run.status) == ("message attempt attempt turn", "complete")
    assert [(each.status, each.request_id) for each in run.turns[0].attempts] == [(529, "req_1")] * 2


@pytest.mark.parametrize("sent", [0, 3])
def test_a_client_that_leaves_a_stalled_upstream_takes_the_connection_with_it(sent):
    left = threading.Event()

    def stalling(visit):
        if sent:
            visit.begin()
            visit.chunk(b"".join(EVENTS[:sent]))
        visit.wait_for_hangup()
        left.set()

    with proxied(stalling) as proxy:
        with connect(proxy.url) as connection:
            connection.request("POST", "/v1/messages", json.dumps(QUESTION))
            eventually(lambda: proxy.seen)
            if sent:
                with connection.getresponse() as response:
                    response.read(len(EVENTS[0]))
        assert left.wait(PATIENCE)
    [run] = stored_runs()
    [attempt] = run.of_type(Attempt)
    assert (attempt.failure, attempt.text, run.status) == ("hangup", "Hello." if sent else "", "incomplete")


def test_a_slow_client_slows_the_upstream_and_loses_nothing():
    piece, count, blocked = b"x" * 2**16, 1024, threading.Event()

    def flooding(visit):
        visit.begin({"content-length": str(len(piece) * count)})
        visit.connection.settimeout(0.3)
        left = len(piece) * count
        while left:
            try:
                left -= visit.connection.send(piece[:left])
            except TimeoutError:
                blocked.set()

    with proxied(flooding) as proxy, connect(proxy.url) as connection:
        response = ask(connection, path="/v1/files/1/content", method="GET")
        assert blocked.wait(PATIENCE)
        assert len(response.read()) == len(piece) * count


def test_a_request_of_32_megabytes():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * 2**23}}
    question = {**QUESTION, "messages": [{"role": "user", "content": [image]}]}
    body = json.dumps(question).encode()
    with proxied(lambda visit: visit.answer(say("A cat."))) as proxy:
        assert post(proxy.url, body)[0] == 200
    [run] = stored_runs()
    assert (proxy.seen[0][3] == body, request_body(run, run.turns[0]) == question) == (True, True)


def test_an_answer_that_takes_ten_minutes(monkeypatch):
    skipped = [0]

    def later(clock):
        return lambda *_: clock() + skipped[0]

    fake_loop = type("FakeClockLoop", (asyncio.SelectorEventLoop,), {"time": later(time.monotonic)})
    fake_time = SimpleNamespace(**{name: later(getattr(time, name)) for name in ("time", "monotonic", "perf_counter")})
    monkeypatch.setattr("tracer.proxy.server.new_event_loop", fake_loop)
    for module in ("recording", "upstream"):
        monkeypatch.setattr(f"tracer.proxy.{module}.time", fake_time)

    def five_minutes_pass():
        skipped[0] += 300
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), proxy.loop).result()  # any timer that is due has fired

    def slowly(visit):
        five_minutes_pass()
        visit.begin()
        visit.chunk(EVENTS[0])
        five_minutes_pass()
        visit.chunk(b"".join(EVENTS[1:]))
        visit.chunk(b"")

    with proxied(slowly) as proxy:
        assert post(proxy.url) == (200, b"".join(EVENTS))
    [turn] = stored_runs()[0].turns
    assert (turn.first_byte_ms >= 300_000, turn.duration_ms >= 600_000) == (True, True)


def test_a_connection_that_the_upstream_closed_while_idle_is_not_used_again():
    closed = threading.Event()

    def answer_and_close(visit):
        visit.answer(say("Hello."))
        visit.connection.shutdown(socket.SHUT_WR)
        visit.wait_for_hangup()
        closed.set()

    with proxied(answer_and_close) as proxy:
        assert post(proxy.url)[0] == 200
        assert closed.wait(PATIENCE)
        assert post(proxy.url)[0] == 200
