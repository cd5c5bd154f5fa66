"""invalid-arguments and unknown-tool."""

import json
import socket

import pytest

from tests.support import result
from tests.support.rules import tool, watch
from tracer.demo.scripted import use

REFUND = tool(
    "issue_refund",
    required=["order_id"],
    order_id={"type": "string", "maxLength": 12},
    amount={"type": "number"},
    day={"type": "string", "format": "date"},
    items={"type": "array", "items": {"enum": ["cup", "pot"]}},
)


def refund(arguments, definition=REFUND):
    return watch("invalid-arguments", tools=[definition]).call("issue_refund", arguments, "ok")


@pytest.mark.parametrize(
    ("arguments", "words", "value"),
    [
        ({"amount": 4}, '"order_id" is a required property', None),
        ({"order_id": "A", "amount": "4"}, 'amount: "4" is not of type "number"', "4"),
        ({"order_id": "A", "items": ["cup", "lid"]}, "items[1]", "lid"),
    ],
)
def test_a_broken_schema_rule_is_named(arguments, words, value):
    (finding,) = refund(arguments).finish().findings
    assert words in finding.message and finding.value == value


@pytest.mark.parametrize(
    "arguments", [{"order_id": "A", "extra": 1}, {"order_id": "A", "day": "soon"}, {"order_id": "[secret:0123abcd]"}]
)
def test_what_the_schema_allows_is_not_flagged(arguments):
    assert refund(arguments).finish().findings == []


def test_the_same_mistake_is_one_finding():
    talk = refund({"order_id": 1}).call("issue_refund", {"order_id": 2}, "ok").call("issue_refund", {}, "ok")
    assert [len(finding.calls) for finding in talk.finish().findings] == [2, 1]


def test_the_schema_in_force_at_that_turn_counts():
    talk = refund({"order_id": "A"})
    talk.params["tools"] = [tool("issue_refund", order_id={"type": "integer"})]
    run = talk.call("issue_refund", {"order_id": "A"}, "ok").call("issue_refund", {"order_id": 1}, "ok").finish()
    assert [finding.turn for finding in run.findings] == [2]


@pytest.mark.parametrize(("stop_reason", "count"), [("tool_use", 1), ("max_tokens", 0)])
def test_arguments_that_are_not_json(stop_reason, count):
    block = {**use("issue_refund"), "input": '{"order_id": "A'}
    run = watch("invalid-arguments", tools=[REFUND]).turn(block, stop_reason=stop_reason).finish(None)
    assert len(run.findings) == count


@pytest.mark.parametrize("schema", [{"type": "dict"}, {"required": True}, {"$ref": "#/nowhere"}, {"$ref": "#"}])
def test_a_broken_schema_is_not_the_models_fault(schema):
    assert refund({"order_id": 1}, {**REFUND, "input_schema": schema}).finish().findings == []


def test_a_reference_is_never_fetched(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps({"type": "string"}))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for address in (path.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"):
            for keyword in ("$ref", "$schema"):
                assert refund({}, {**REFUND, "input_schema": {keyword: address}}).finish().findings == []
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_unknown_tool_is_one_finding_with_the_nearest_name():
    run = watch("unknown-tool", tools=[REFUND]).call("issue_refunds", {}, "?").call("issue_refunds", {}, "?").finish()
    (finding,) = run.findings
    assert (finding.value, len(finding.calls)) == ("issue_refunds", 2)
    assert "nearest is issue_refund." in finding.message


def test_a_tool_that_was_taken_away():
    talk = watch("unknown-tool", tools=[REFUND, tool("lookup")]).call("issue_refund", {}, "ok")
    talk.params["tools"] = [tool("lookup")]
    (finding,) = talk.call("issue_refund", {}, "ok").finish().findings
    assert finding.turn == 2 and "earlier" in finding.evidence[-1].text


def test_a_tool_added_in_a_message_or_belonging_to_a_toolset_is_known():
    talk = watch("unknown-tool", tools=[{"type": "browser_toolset_20260801"}])
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": REFUND}}
    talk.messages.append({"role": "system", "content": [addition]})
    click = {**use("click"), "toolset_name": "browser"}
    assert talk.turn(click).user([result(click, "ok")]).call("issue_refund", {}, "ok").finish().findings == []
