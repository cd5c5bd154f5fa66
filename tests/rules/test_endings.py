"""incomplete-run and broken-pairing."""

import json

import pytest

from tests.support import result
from tests.support.rules import together, watch
from tracer.demo.scripted import say, use
from tracer.model import Notice
from tracer.record.exchange import Exchange


def refused(talk, status=400):
    body = json.dumps({**talk.params, "messages": talk.messages}).encode()
    error = json.dumps({"type": "error", "error": {"type": "api_error", "message": "no good"}}).encode()
    talk.live, _ = talk.tracker.take(Exchange("anthropic", "/v1/messages", {}, body, status=status, chunks=[error]))
    return talk


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded", "pause_turn"])
def test_a_run_that_ends_cut_off(reason):
    (finding,) = watch("incomplete-run").turn(say("First we"), stop_reason=reason).finish(None).findings
    assert finding.value == reason


def test_a_run_that_ends_on_a_call():
    run = watch("incomplete-run").call("get", {}, "ok").turn(use("lookup")).finish(None)
    assert [finding.calls for finding in run.findings] == [[run.calls[1].id]]


def test_a_call_that_hands_in_the_answer_needs_no_result():
    assert watch("incomplete-run").turn(use("finish", text="42")).finish(None).findings == []


def test_a_run_that_ends_on_a_cap():
    talk = watch("incomplete-run").call("get", {}, "ok")
    talk.tracker.notice(Notice(reason="cap", text="12 turns"), [talk.live])
    (finding,) = talk.finish(None).findings
    assert "12 turns" in finding.message


def test_a_failed_request_counts_only_if_it_is_the_last():
    (finding,) = refused(watch("incomplete-run"), 529).finish(None).findings
    assert "HTTP 529" in finding.message
    assert refused(watch("incomplete-run"), 529).finish().findings == []


@pytest.mark.parametrize("rule", ["incomplete-run", "broken-pairing"])
def test_a_forced_call_that_shapes_the_output_is_a_complete_run(rule):
    run = watch(rule, tool_choice={"type": "tool", "name": "answer"}).turn(use("answer", n=4)).finish(None)
    assert (run.status, run.findings) == ("complete", [])


def test_a_cut_off_that_the_run_got_over_and_a_probe_are_fine():
    assert watch("incomplete-run").turn(say("So"), stop_reason="max_tokens").user("Go on.").finish().findings == []
    assert watch("incomplete-run", max_tokens=1).turn(say("A"), stop_reason="max_tokens").finish(None).findings == []


def test_a_missing_result_with_the_apis_refusal():
    first, second = use("a"), use("b")
    talk = watch("broken-pairing").turn(first, second).user([result(first, "ok")])
    (finding,) = refused(refused(talk)).finish(None).findings
    assert finding.calls == [second["id"]] and "HTTP 400" in finding.evidence[0].text


def test_an_orphan():
    call = use("a")
    run = watch("broken-pairing").turn(call).user([result(call, "ok"), result({"id": "stray"}, "ok")]).finish()
    assert [finding.value for finding in run.findings] == ["stray"]


def test_a_result_after_text():
    call = use("a")
    (finding,) = watch("broken-pairing").turn(call).user([say("Here:"), result(call, "ok")]).finish().findings
    assert "after text" in finding.message


@pytest.mark.parametrize(
    ("cut", "messages"),
    [(slice(1, 2), ["its call was removed"]), (slice(2, 3), ["its result was removed"]), (slice(1, 3), [])],
)
def test_trimming_the_history(cut, messages):
    talk = watch("broken-pairing").call("a", {}, "one").call("b", {}, "two").call("c", {}, "three")
    del talk.messages[cut]
    findings = talk.finish().findings
    assert len(findings) == len(messages) and all(words in findings[0].message for words in messages)


def test_sound_histories_are_not_flagged():
    talk = together(watch("broken-pairing"), ("a", {}, "1"), ("b", {}, "2"))
    slow = use("slow")
    talk.turn(slow).user([result(slow, "started", status="running"), say("Take your time.")])
    talk.turn(say("Waiting.")).user([result(slow, "done", status="completed")])
    talk.messages[2]["content"] = [{**block, "content": "[cleared]"} for block in talk.messages[2]["content"]]
    assert talk.turn(use("left_open")).finish(None).findings == []


def test_an_answer_that_the_client_threw_away_needs_no_result():
    talk = watch("broken-pairing").call("a", {}, "ok").turn(use("b"))
    talk.messages.pop()
    assert talk.call("c", {}, "ok").finish().findings == []


def test_a_thread_that_began_before_the_recording_has_no_orphans():
    thread = {"type": "continue", "previous_message_id": "msg_0"}
    assert watch("broken-pairing", [result({"id": "toolu_0"}, "ok")], thread=thread).finish().findings == []
