"""tool-design, tool-drift and cache-break."""

import pytest

from tests.support import result
from tests.support.rules import bulk, tool, usage, watch
from tracer.demo.scripted import say, use
from tracer.rules import Settings, check

TEXT = {"type": "string"}
ORDER_ID = {"type": "string", "description": "Such as ORD-1."}


@pytest.mark.parametrize(
    ("tools", "kinds"),
    [
        ([tool("get_order", "")], ["vague"]),
        ([tool("get_order", "Retrieves the orders.")], ["vague"]),
        ([tool("helper", "Does stuff.")], ["vague"]),
        ([tool("a", "Search for customer records."), tool("b", "Finds a customer record.")], ["overlapping"]),
        ([tool("get_order", ref=TEXT)], ["undescribed"]),
        ([tool("a", "Find a user by e-mail."), tool("b", "Find a user by phone.")], []),
        ([tool("get_order", "Gives the total for an order id.", order_id=TEXT, mode={"enum": ["a"]})], []),
        ([tool("get_order", "注文を調べる", order_id=ORDER_ID)], []),
        ([{"type": "web_search_20250305", "name": "web_search"}], []),
    ],
)
def test_tool_design(tools, kinds):
    assert [finding.value for finding in watch("tool-design", tools=tools).finish().findings] == kinds


OLD = tool("refund", amount=TEXT, note=TEXT)


def changing(rule, first, second, first_usage=None, second_usage=None):
    talk = watch(rule, **first).turn(say("Hello."), usage=first_usage or usage()).user("Go on.")
    talk.params.update(second)
    return talk.turn(say("Done."), usage=second_usage or usage()).finish(None)


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (tool("refund", amount=TEXT), "note was removed"),
        (tool("refund", required=["why"], amount=TEXT, note=TEXT, why=TEXT), "required parameter why was added"),
        (tool("refund", required=["note"], amount=TEXT, note=TEXT), "note became required"),
        (tool("refund", amount={"type": "number"}, note=TEXT), "number"),
        (tool("refund", "Pays twice.", amount=TEXT, note=TEXT), "Pays twice."),
    ],
)
def test_a_contract_that_changes_within_a_run(new, words):
    (finding,) = changing("tool-drift", {"tools": [OLD]}, {"tools": [new]}).findings
    assert finding.value == "refund" and [words in each.text for each in finding.evidence] == [True]


@pytest.mark.parametrize("second", [{"tools": [tool("other"), OLD]}, {"tools": []}, {"system": "Be brief."}])
def test_no_drift(second):
    assert changing("tool-drift", {"tools": [OLD]}, second).findings == []


def test_a_contract_that_changes_between_runs():
    earlier, same, changed = (watch("tool-drift", tools=[each]).finish() for each in (OLD, OLD, tool("refund")))
    settings = Settings(select=("tool-drift",))
    assert check(same, settings, earlier) == []
    assert [earlier.id in finding.message for finding in check(changed, settings, earlier)] == [True]


FIRST = {"system": f"Time: 10:41. {bulk(5000)}", "tools": [tool("a"), tool("b")]}
WRITTEN = usage(written=5000)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"system": f"Time: 10:42. {bulk(5000)}"}, 'to "Time: 10:42.'),
        ({"tools": [tool("b"), tool("a")]}, "only their order"),
        ({"tools": [tool("a")]}, "b removed"),
        ({"tool_choice": {"type": "none"}}, "tool_choice"),
        ({"model": "claude-sonnet-4-5-20250929"}, "the model changed"),
    ],
)
def test_a_cache_break_names_the_change_and_its_cost(second, words):
    (finding,) = changing("cache-break", FIRST, second, WRITTEN, WRITTEN).findings
    # 5,000 tokens written at $3.75 a million, where reading them costs $0.30
    assert words in finding.message and "5,000 tokens" in finding.message and "$0.017" in finding.message


def test_an_edited_history_breaks_the_cache_and_breaks_add_up():
    talk = watch("cache-break")
    for number in range(4):
        if number > 1:
            talk.messages[2] = {"role": "user", "content": [result(talk.messages[1]["content"][0], f"Edit {number}")]}
        call = use("read")
        talk.turn(call, usage=usage(read=5000) if number == 1 else WRITTEN).user([result(call, "ok")])
    (finding,) = talk.finish(None).findings
    assert "2 turns" in finding.message and "edited" in finding.message and "10,000 tokens" in finding.message


@pytest.mark.parametrize(
    ("second", "usages"),
    [
        ({}, (WRITTEN, usage(read=5000))),
        ({}, (WRITTEN, WRITTEN)),
        ({"system": "Other."}, (usage(5000), usage(5000))),
        ({"system": FIRST["system"] + " Later."}, (WRITTEN, usage(read=5000))),
    ],
)
def test_no_cache_break(second, usages):
    assert changing("cache-break", FIRST, second, *usages).findings == []
