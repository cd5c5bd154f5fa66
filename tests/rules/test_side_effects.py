"""duplicate-write, unsafe-parallel and missed-parallel, and the effects that they stand on."""

import pytest

from tests.support import result
from tests.support.rules import together, watch
from tracer.analysis.effects import effect_of
from tracer.demo.scripted import say, use
from tracer.model import Decision, Tool

ORDER = {"order_id": "ORD-1"}
REFUND = ("issue_refund", ORDER, "Refunded.")
LOOKUP = ("lookup_order", ORDER, '{"total": 42}')


def after(rule, *calls, question="Help me with ORD-1.", **params):
    talk = watch(rule, question, **params)
    for call in calls:
        if isinstance(call, str):
            talk.turn(say("Anything else?")).user(call)
        elif isinstance(call, list):
            together(talk, *call)
        else:
            talk.call(*call)
    return talk.finish()


@pytest.mark.parametrize(
    ("effect", "names"),
    [
        ("read", "get_order_details listIssues mcp__git_add__search_code crm.find_user flight_status Read"),
        ("write", "issue_refund sendEmail get_or_create_user search_and_replace check_out book_flight user_delete"),
        ("write", "process_refund execute_trade chat_post_message"),
        ("unknown", "frobnicate run_tests mark_read weather"),
    ],
)
def test_the_effect_of_a_name(effect, names):
    assert {name: effect_of(name, {}) for name in names.split()} == dict.fromkeys(names.split(), effect)


@pytest.mark.parametrize(
    ("arguments", "effect"),
    [
        ({"command": "cd src && grep -r 'a > b; rm' . 2>/dev/null | head"}, "read"),
        ({"command": "git log -3"}, "read"),
        ({"command": "ls > files.txt"}, "write"),
        ({"command": "cat a; rm a"}, "write"),
        ({"command": "find . -delete"}, "unknown"),
        ({"command": 'echo "$(make)"'}, "unknown"),
        ({"command": "python app.py"}, "unknown"),
        ({"sql": "SELECT * FROM t"}, "read"),
        ({"sql": "SELECT 1; DROP TABLE t"}, "unknown"),
        ({"sql": "delete from t"}, "write"),
        ({"method": "POST", "url": "/orders"}, "write"),
    ],
)
def test_the_effect_of_arguments(arguments, effect):
    assert effect_of("run", arguments) == effect


def test_a_tools_own_word_counts():
    assert effect_of("weather", {}, Tool(name="weather", description="Gets the forecast.")) == "read"
    assert effect_of("tidy", {}, Tool(name="tidy", description="Finds old files and deletes them.")) == "unknown"
    assert effect_of("get_next", {}, Tool(name="get_next", annotations={"readOnlyHint": False})) == "write"


@pytest.mark.parametrize(
    "calls",
    [
        [REFUND, REFUND],
        [REFUND, LOOKUP, "Thanks, is it done?", REFUND],
        [[REFUND, REFUND]],
        [("charge_card", {**ORDER, "idempotency_key": key}, "ok") for key in "ab"],
    ],
)
def test_a_write_done_twice(calls):
    run = after("duplicate-write", *calls)
    assert [finding.calls for finding in run.findings] == [[run.calls[0].id, run.calls[-1].id]]


@pytest.mark.parametrize(
    "calls",
    [
        [LOOKUP, LOOKUP],
        [REFUND, ("issue_refund", {"order_id": "ORD-2"}, "Refunded.")],
        [("issue_refund", ORDER, "Error: the bank is closed"), REFUND],
        [REFUND, ("issue_refund", ORDER, "Error: already refunded")],
        [[("issue_refund", ORDER, "Error: the bank is closed"), REFUND]],
        [REFUND, ("cancel_refund", ORDER, "ok"), REFUND],
        [REFUND, "It never arrived. Please send it again.", REFUND],
        [("set_address", ORDER, "ok")] * 2,
        [("bash", {"command": "rm -rf build"}, "")] * 2,
        [("charge_card", {**ORDER, "idempotency_key": "a"}, "ok")] * 2,
    ],
)
def test_no_duplicate_write(calls):
    assert after("duplicate-write", *calls).findings == []


@pytest.mark.parametrize(("verdict", "rule"), [("deny", "limit"), ("allow", "idempotency")])
def test_a_repeat_is_flagged_in_time_to_stop_it_and_withdrawn_if_stopped(verdict, rule):
    again = use("issue_refund", **ORDER)
    talk = watch("duplicate-write").call(*REFUND).turn(again)
    assert len(talk.live.checker.findings) == 1
    talk.tracker.decide(Decision(verdict=verdict, rule=rule, call=again["id"]))
    assert talk.user([result(again, "Refunded.")]).finish().findings == []


@pytest.mark.parametrize("calls", [[LOOKUP, REFUND], [REFUND, LOOKUP]])
def test_a_write_beside_the_read_of_the_same_thing(calls):
    run = after("unsafe-parallel", calls)
    (finding,) = run.findings
    assert (finding.value, run.steps[finding.step].name, len(finding.calls)) == ("ORD-1", "issue_refund", 2)


def test_a_write_that_guesses_what_the_read_would_give():
    find = ("find_purchases", {"name": "Ada"}, '[{"order_id": "ORD-77120"}]')
    (finding,) = after("unsafe-parallel", [find, ("issue_refund", {"order_id": "ORD-12345"}, "ok")]).findings
    assert finding.value == "ORD-12345"


@pytest.mark.parametrize(
    "calls",
    [
        [LOOKUP, REFUND],
        [LOOKUP, [LOOKUP, REFUND]],
        [[LOOKUP, ("get_invoice", ORDER, "ok")]],
        [[("lookup_order", {"order_id": "ORD-2"}, "ok"), REFUND]],
        [[("write_file", {"path": "a.txt"}, "ok"), ("read_file", {"path": "a.txt"}, "hi")]],
        [[("get_rate", {"day": "2026-01-05T10"}, "1"), ("book_room", {"day": "2026-01-05T10"}, "ok")]],
    ],
)
def test_no_unsafe_parallel(calls):
    assert after("unsafe-parallel", *calls).findings == []


COMPARE = "Compare ORD-1, ORD-2, ORD-3 and ORD-4."
READS = [("lookup_order", {"order_id": f"ORD-{n}", "detail": "full"}, "{}") for n in (1, 2, 3, 4)]


def test_independent_reads_in_turns_of_their_own():
    (finding,) = after("missed-parallel", *READS, question=COMPARE).findings
    assert (len(finding.calls), finding.severity) == (4, "note") and finding.message.startswith("4 ")


@pytest.mark.parametrize(
    ("calls", "params"),
    [
        (READS[:2], {}),
        ([READS], {}),
        ([*READS[:2], REFUND, *READS[2:]], {}),
        ([*READS[:2], "Go on.", *READS[2:]], {}),
        ([READS[0]] * 3, {}),
        ([("list_orders", {}, "ORD-1, ORD-2"), *READS[:2]], {}),
        ([("get_node", {"id": f"node-{n}"}, f"next: node-{n + 1}") for n in range(4)], {}),
        ([("list_orders", {"page": n}, "[]") for n in range(1, 5)], {}),
        (READS, {"system": "Use one tool at a time."}),
        (READS, {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}),
    ],
)
def test_no_missed_parallel(calls, params):
    assert after("missed-parallel", *calls, question=COMPARE, **params).findings == []
