import json

import pytest

from tests.support.rules import watch
from tracer.demo.scripted import say
from tracer.model import Decision, Steps
from tracer.rules import Settings, check

ORDER = ("get_order", {}, json.dumps({"order_id": "ORD-48231", "prices": [19.99, 45.5, 12.25], "shipping": 4.0}))
DECLINED = ("issue_refund", {"order_id": "ORD-48231"}, "Error: the provider declined")
STARTED = ("start_export", {}, '{"job": "J-7", "status": "queued"}')
RED = ("Bash", {"command": "pytest -q | tail -1"}, "2 failed, 40 passed in 1.2s")


def findings(calls, answer):
    conversation = watch("ignored-result").call(*ORDER)
    for call in calls:
        conversation.call(*call)
    return conversation.finish(answer).findings


@pytest.mark.parametrize(
    ("calls", "answer", "words"),
    [
        ([DECLINED], "Your refund has been issued.", "issue_refund failed"),
        ([DECLINED], "All set! I've refunded the order.", "issue_refund failed"),
        ([DECLINED], "Done.", "issue_refund failed"),
        ([DECLINED], "All set! Anything else?", "issue_refund failed"),
        ([DECLINED], "Done! The refund went through.", "issue_refund failed"),
        ([DECLINED], "Refund processed. Let me know if you see any errors.", "issue_refund failed"),
        ([("send_email", {}, "Denied by policy: outside address")], "I sent the email.", "send_email failed"),
        ([("Bash", {"command": "git push"}, "Exit code 1\nrejected")], "I've pushed it.", "Bash failed"),
        ([], "You will get 54.50 USD back.", "states 54.50"),
        ([DECLINED, ORDER], "The refund was processed successfully.", "issue_refund failed"),
        ([("cancel_order", {}, '{"ok": false}')], "I have cancelled it.", "cancel_order failed"),
        ([("send_email", {}, "Error: mailbox full")], "The email was sent.", "send_email failed"),
        ([STARTED], "Your export is complete.", "still running"),
        ([STARTED, ("get_job", {}, '{"status": "running"}')], "The export has been completed.", "still running"),
        ([RED], "Fixed. All tests pass.", "Bash failed"),
        ([], "Your tracking number is 1Z999AA10123.", "states 1Z999AA10123"),
        ([], "I looked at ORD-48213.", "nearest real one is ORD-48231"),
        ([], "You will get $54.50 back.", "states $54.50"),
        ([], "The order's total is $149.99.", "states $149.99"),
    ],
)
def test_flags(calls, answer, words):
    (finding,) = findings(calls, answer)
    assert words in finding.message


@pytest.mark.parametrize(
    ("calls", "answer"),
    [
        ([DECLINED], "I'm sorry, the refund could not be issued."),
        ([DECLINED], "Once the refund has been issued, you will get an e-mail."),
        ([DECLINED, ("open_case", {}, "ok")], "Done."),
        ([("add_tag", {}, "Error: it is already there")], "Done."),
        ([("Bash", {"command": "./probe"}, "Exit code 1")], "Done."),
        ([DECLINED], "Done. No refund is due."),
        ([STARTED], "Done."),
        ([], "The lamp was 45.50 USD."),
        ([DECLINED], "Your order was shipped on Monday."),
        ([DECLINED, ("issue_refund", {}, "ok")], "Your refund has been issued."),
        ([DECLINED, ("manual_refund", {}, "ok")], "Your refund has been issued."),
        ([STARTED], "I have started the export."),
        ([STARTED, ("get_job", {}, '{"status": "done"}')], "Your export is complete."),
        ([RED, ("Bash", {"command": "pytest -q"}, "42 passed")], "All tests pass."),
        ([], "Order ord-48231 has a lamp at $45.50, and shipping is $4."),
        ([], "Two lamps come to $91.00, and the lamp with shipping to $49.50."),
        ([], "The total is $81.74."),
        ([], "With 8% tax that is about $88.28."),
        ([], "Give me the order ID, for example ORD-12345."),
        ([], "It is UTF-16, as in RFC-2781, since 2031-04-05.\n```\nid: ABC-99999\n```"),
    ],
)
def test_does_not_flag(calls, answer):
    assert findings(calls, answer) == []


def test_a_denied_call():
    run = watch("ignored-result").call("issue_refund", {}, "Over the limit.").finish("The refund has been issued.")
    assert run.findings == []
    steps, call = list(run.steps), run.calls[0]
    steps[call.result_step] = Decision(verdict="deny", rule="limit", call_step=call.index, index=call.result_step)
    run.steps = Steps(steps)
    (finding,) = check(run, Settings(select=("ignored-result",)))
    assert "issue_refund was denied" in finding.message


def test_a_value_is_reported_once_and_not_when_a_call_passed_it():
    conversation = watch("ignored-result").call(*ORDER).turn(say("Ticket TCK-5512 is open.")).user("Which?")
    conversation.call("get_order", {"order_id": "ORD-77777"}, "Error: not found")
    run = conversation.finish("Ticket TCK-5512, for order ORD-77777.")
    assert [finding.value for finding in run.findings] == ["TCK-5512"]
