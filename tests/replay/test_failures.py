import time
from functools import partial

import anthropic
import httpx2
import openai
import pytest

from tests.replay.support import MODEL, SUMS, chat, loop, record, responses, verdict
from tests.support import say
from tracer.demo.scripted import answer_to
from tracer.errors import TracerError
from tracer.model import Attempt
from tracer.replay.fixture import Replay
from tracer.wire import ANTHROPIC, Answer

OVERLOADED = ANTHROPIC.write_error("overloaded_error", "Overloaded")
HALF = answer_to({"model": MODEL}, {"content": [say("Half an ans")], "stop_reason": None})


def limited(seconds="0"):
    return httpx2.Response(
        429, headers={"retry-after": seconds}, json=ANTHROPIC.write_error("rate_limit_error", "Slow")
    )


def streamed(answer, breaks=False):
    def chunks():
        yield ANTHROPIC.write_stream(answer)
        if breaks:
            raise httpx2.ReadError("reset")

    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=chunks())


def outcome(client, **options):
    try:
        answer = loop(client, **options)
    except anthropic.APIError as error:
        return type(error).__name__, getattr(error, "type", None)
    return answer.stop_reason, answer.content[0].text


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


def failures(run):
    return [(step.turn, step.failure, step.status) for step in run.of_type(Attempt)]


def test_failures_then_success_replay_with_no_waiting(replay, waits):
    script = [SUMS[0], limited("60"), httpx2.ConnectError("down"), limited("60"), *SUMS[1:]]
    (run,) = record(loop, script, max_retries=3)
    assert outcome(replay.client(run)) == ("end_turn", "It is 10.")
    assert failures(replay.run) == failures(run) != []
    assert sum(waits) == 0


def test_an_agents_own_retry_loop_is_told_not_to_wait(replay):
    client = replay.client(record(loop, [limited("60"), [say("Hi.")]]), max_retries=0)
    with pytest.raises(anthropic.RateLimitError) as failure:
        loop(client)
    assert failure.value.response.headers["retry-after"] == "0"
    loop(client)


def test_a_failure_that_ended_the_run_outlasts_the_sdks_retries():
    runs = record(outcome, [limited()], max_retries=0)
    replay = Replay()
    assert outcome(replay.client(runs)) == ("RateLimitError", "rate_limit_error")
    replay.finish()


@pytest.mark.parametrize(
    ("answer", "breaks", "with_stream", "without"),
    [
        (Answer(HALF, "stream_error", OVERLOADED), False, ("APIStatusError", "overloaded_error"), "OverloadedError"),
        (Answer(HALF, "cut_short"), False, (None, "Half an ans"), "APIConnectionError"),
        (Answer(HALF, "cut_short"), True, ("APIConnectionError", None), "APIConnectionError"),
    ],
)
def test_a_broken_stream_replays_as_it_broke(answer, breaks, with_stream, without):
    seen = []
    runs = record(lambda client: seen.append(outcome(client, stream=True)), [streamed(answer, breaks)])
    replay = Replay()
    assert outcome(replay.client(runs), stream=True) == seen[0] == with_stream
    assert failures(replay.run) == failures(runs[0])
    replay.finish()
    assert outcome(Replay().client(runs))[0] == without


@pytest.mark.parametrize("failure", [429, 500, 529, "unreachable", "reset", "stream_error"])
def test_the_sdk_retries_through_an_injected_failure(replay, failure, waits):
    client = replay.client(record(loop, SUMS))
    replay.inject(failure, turn=2, times=2)
    assert outcome(client) == ("end_turn", "It is 10.")
    assert [len(turn.attempts) for turn in replay.run.turns] == [0, 2, 0]
    assert sum(waits) == 0


@pytest.mark.parametrize("failure", ["stream_error", "cut_short", "reset"])
@pytest.mark.parametrize(
    ("agent", "sdk"), [(loop, anthropic.Anthropic), (chat, openai.OpenAI), (responses, openai.OpenAI)]
)
def test_an_injected_break_reaches_a_streaming_agent(failure, agent, sdk):
    replay = Replay()
    client = replay.client(record(agent, SUMS, sdk))
    replay.inject(failure, turn=3)
    try:
        agent(client, stream=True)
    except (anthropic.APIError, openai.APIError, httpx2.TransportError):
        assert failure != "cut_short"
    except AttributeError:
        assert agent is responses  # it takes the last event for the answer
    assert failures(replay.run) == [(3, failure, 200)]
    with pytest.raises(AssertionError, match="never asked for turn 3"):
        replay.finish()


def test_a_bad_injection_is_an_error(replay):
    client = replay.client(record(loop, SUMS))
    for failure, turn, words in ((429, 4, "has 3 turns"), (200, 1, "HTTP status"), ("slow", 1, "cut_short")):
        with pytest.raises(TracerError, match=words):
            replay.inject(failure, turn=turn)
    loop(client)


def test_a_recorded_failure_left_unused_fails():
    runs = record(outcome, [limited()] * 3)
    assert "a failed attempt at turn 1" in verdict(runs, partial(outcome), max_retries=0)
