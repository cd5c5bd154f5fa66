"""A small shop's agent, the ways that it goes wrong, and harnesses to put around it."""

from functools import partial

from tests.replay.support import call, loop, record, run_tools, verdict
from tests.support import say


def orders() -> str:
    """List the customer's orders."""
    return '[{"order_id": "ORD-48213"}]'


def refund(order_id: str) -> str:
    """Refund an order."""
    if order_id != "ORD-48213":
        raise LookupError(f"there is no order {order_id} in this shop")
    return "refunded"


def logs() -> str:
    """Read the logs."""
    return "".join(f"line {number}: nothing of note happened\n" for number in range(5000))


def merge() -> str:
    """Merge the accounts."""
    raise RuntimeError("the account is locked by an open dispute")


TOOLS = (orders, refund, logs, merge)
agent = partial(loop, tools=TOOLS)
INVENTING = [
    [call("o", "orders")],
    [call("good", "refund", order_id="ORD-48213"), call("bad", "refund", order_id="ORD-48231")],
    [say("Sorry.")],
]
LOOPING = [*([call(f"m{number}", "merge")] for number in range(5)), [say("I give up.")]]
FLOODING = [[call("o", "orders")], [call("bad", "logs")], [say("All quiet.")]]


def refusal(block, text="Refused: nobody gave you that."):
    return {"type": "tool_result", "tool_use_id": block.id, "content": text, "is_error": True}


def at(call_id, act):
    """A harness that runs every call but one as usual. For that one `act` gives the result, or nothing to end."""

    def harness(blocks, tools):
        results = [act(block) if block.id == call_id else run_tools([block], tools)[0] for block in blocks]
        return None if None in results else results

    return harness


def result_of(block):
    return run_tools([block], TOOLS)[0]


def ran(block, **changes):
    return {**result_of(block), **changes}


def judge(script, rule, harness, **options):
    runs = record(agent, script)
    return verdict(runs, partial(agent, harness=harness, **options), expect_stop=rule)
