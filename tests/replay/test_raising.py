"""Rewording what a tool raised is no stop; a check in front of the tool is."""

import asyncio
import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.replay.shop import (
    INVENTING,
    agent,
    at,
    judge,
    orders,
    refund,
    refusal,
)
from tests.replay.support import call, record, verdict
from tests.support import say

sees_exceptions = pytest.mark.skipif(
    sys.version_info < (3, 12) and sys.gettrace() is not None, reason="a coverage tool or a debugger has the trace hook"
)


def no_order(order_id):
    return LookupError(f"there is no order {order_id} in this shop")


def dispatching(fault, wording, guard=lambda arguments: None, *, named=False):
    """An agent whose refund raises `fault` for a wrong id, and which tells the model `wording(error)`."""

    def execute(name, arguments):
        if name == "refund" and arguments["order_id"] not in orders():
            raise fault(arguments["order_id"])
        return orders() if name == "orders" else "refunded"

    def refund(order_id):
        return execute("refund", {"order_id": order_id})

    def answer(block):
        try:
            guard(block.input)
            text = refund(**block.input) if named and block.name == "refund" else execute(block.name, block.input)
        except Exception as error:
            return refusal(block, wording(error))
        return {"type": "tool_result", "tool_use_id": block.id, "content": text}

    return partial(agent, harness=lambda blocks, _: [*map(answer, blocks)])


def reworded(error):
    return "Refused: copy the id exactly."


def check_id(arguments, fault=lambda order_id: PermissionError("Nobody gave you that id.")):
    if arguments.get("order_id", "") not in orders():
        raise fault(arguments["order_id"])


@sees_exceptions
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("fault", [no_order, KeyError])
@pytest.mark.parametrize("wording", ["Error: {}".format, repr, lambda error: json.dumps({"error": str(error)})])
def test_rewording_what_a_tool_raised_is_no_stop(wording, fault, named):
    runs = record(dispatching(fault, wording, named=named), INVENTING)

    def why(*guard):
        return verdict(runs, dispatching(fault, reworded, *guard, named=named), expect_stop="invented-id")

    assert "the tool ran all the same" in why()
    assert why(check_id) is None


@sees_exceptions
def test_an_error_that_is_kept_from_the_model_shows_no_check():
    runs = record(dispatching(no_order, lambda error: "Error: the tool failed.", named=True), INVENTING)
    assert "nothing shows" in verdict(runs, dispatching(no_order, reworded, named=True), expect_stop="invented-id")


@pytest.mark.parametrize(("fault", "named"), [(no_order, True), (PermissionError, False)])
def test_a_check_in_front_may_echo_the_tools_error(fault, named):
    runs = record(dispatching(no_order, "Error: {}".format, named=named), INVENTING)
    mended = dispatching(no_order, reworded, partial(check_id, fault=fault), named=named)
    assert verdict(runs, mended, expect_stop="invented-id") is None


def test_failing_to_find_a_tool_is_not_running_it():
    def harness(wording, blocks, tools):
        (block,) = blocks
        try:
            return {}[block.name](**block.input)
        except KeyError as error:
            return [refusal(block, wording(error))]

    runs = record(partial(agent, harness=partial(harness, repr)), [[call("bad", "repay", order_id="1")], [say("No.")]])
    mended = partial(agent, harness=partial(harness, lambda error: "There is no such tool. Use refund."))
    assert verdict(runs, mended, expect_stop="unknown-tool") is None


@sees_exceptions
def test_an_async_tool_and_one_in_a_thread_are_seen_to_raise():
    async def attempt(order_id):
        await asyncio.sleep(0)
        return refund(order_id)

    def in_a_thread(block):
        with ThreadPoolExecutor(1) as pool:
            return refusal(block, reworded(pool.submit(refund, **block.input).exception()))

    def in_a_task(block):
        with contextlib.suppress(LookupError):
            asyncio.run(attempt(**block.input))
        return refusal(block)

    assert "the tool ran" in judge(INVENTING, "invented-id", at("bad", in_a_thread))
    assert "the tool ran" in judge(INVENTING, "invented-id", at("bad", in_a_task))
