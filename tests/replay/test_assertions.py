from unittest.mock import ANY

import pytest

import tracer
from tests.support import Conversation, result, use
from tracer.model import Decision


@pytest.fixture(scope="module")
def run():
    talk = Conversation("Refund ORD-48213.").call("lookup", {"order_id": "ORD-48213"}, "found")
    refund, note = use("refund", order_id="ORD-48231", amount=5), use("note")
    talk.turn(refund, note).user([result(refund, "ok"), result(note, "ok")])
    talk.tracker.decide(Decision(call=refund["id"], verdict="allow", rule="limit", reason="under 200"))
    return tracer.Run.of(talk.finish())


def test_what_holds_passes(run):
    run.assert_no_findings("retry-loop", "context-flood")
    run.assert_called("refund", amount=5, order_id=ANY, times=1)
    run.assert_not_called("refund", amount=6)
    run.assert_called_before("lookup", "refund")
    run.assert_at_most(turns=3, tokens=10_000, cost_usd=1)
    run.assert_decision("allow", tool="refund", rule="limit")
    run.assert_complete()
    tracer.Run.of(Conversation().finish()).assert_no_findings()


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (lambda run: run.assert_no_findings(), r"turn 2, invented-id: .*ORD-48231.*\n    fix: "),
        (lambda run: run.assert_no_findings("invented-id"), "has 1 finding"),
        (lambda run: run.assert_called("refund", amount=6), r"never called refund\(amount=6\).*\n  turn 2: refund\("),
        (lambda run: run.assert_called("refund", reason=ANY), "never called"),
        (lambda run: run.assert_called("lookup", times=2), "1 time, not 2"),
        (lambda run: run.assert_not_called("refund"), "turn 2: refund"),
        (lambda run: run.assert_called_before("refund", "lookup"), "called lookup before it had a result of refund"),
        (lambda run: run.assert_called_before("refund", "note"), "called note before"),
        (lambda run: run.assert_called_before("lookup", "refund", order_id="ORD-48231"), "never called lookup"),
        (lambda run: run.assert_at_most(turns=2, cost_usd=0), r"turns: 3, and at most 2 allowed\n  cost: \$0\.0"),
        (lambda run: run.assert_decision("deny"), r"no deny decision.*\n  turn 2: allow refund \(limit: under 200\)"),
    ],
)
def test_a_failure_says_what_happened_instead(run, check, words):
    with pytest.raises(AssertionError, match=words):
        check(run)


def test_an_unknown_cost_and_an_open_call_fail():
    run = tracer.Run.of(Conversation(model="nobody").turn(use("wait")).finish(None))
    with pytest.raises(AssertionError, match="cost: unknown"):
        run.assert_at_most(cost_usd=100)
    with pytest.raises(AssertionError, match=r"is incomplete.*\n  turn 1: wait\(\) has no result"):
        run.assert_complete()


def test_an_assertion_that_could_not_fail_is_an_error(run):
    for check in (run.assert_at_most, lambda: run.assert_no_findings("invented_ids")):
        with pytest.raises(tracer.TracerError):
            check()
