import asyncio
import json
from functools import partial

import anthropic
import pytest

from tests.replay.support import SUMS, add, call, loop, record, runner
from tests.support import say
from tracer.replay.fixture import Replay
from tracer.replay.tools import RecordedToolError

CHARGED = []


def charge(card: str, cents: int = 100) -> dict:
    """Charge a card."""
    CHARGED.append(card)
    if card == "stolen":
        raise PermissionError("declined")
    return {"receipt": f"R-{len(CHARGED)}"}


def as_json(blocks, tools):
    results = []
    for block in blocks:
        try:
            outcome = {"content": json.dumps({"receipt": tools[0](**block.input)["receipt"]})}
        except PermissionError as error:
            outcome = {"content": f"Error: {error}", "is_error": True}
        results.append({"type": "tool_result", "tool_use_id": block.id, **outcome})
    return results


@pytest.fixture
def charges():
    calls = [call("a", "charge", card="visa"), call("b", "charge", card="stolen"), call("c", "charge", card="amex")]
    runs = record(partial(loop, tools=(charge,), harness=as_json), [calls, [say("Done.")]])
    CHARGED.clear()
    return runs


def test_a_tool_from_the_trace_does_not_run(replay, charges):
    stand_in = replay.tool(charge, raises=PermissionError)
    loop(replay.client(charges), tools=(stand_in,), harness=lambda blocks, tools: as_json(blocks[::-1], tools))
    assert CHARGED == []
    assert [each.result.failed for each in replay.run.calls] == [False, True, False]
    assert replay.run.calls[2].result.text == '{"receipt": "R-3"}'


def test_a_call_that_the_recording_lacks_fails_even_if_swallowed(charges):
    replay = Replay()
    stand_in = replay.tool(charge)

    def harness(blocks, tools):
        with pytest.raises(RecordedToolError, match="declined"):
            stand_in("stolen")
        with pytest.raises(Exception, match="no such call"):
            stand_in("other")

    loop(replay.client(charges), tools=(stand_in,), harness=harness)
    with pytest.raises(AssertionError, match=r"charge\(card='other'\)"):
        replay.finish()
    assert CHARGED == []


def test_the_sdks_tool_objects_and_async_functions(replay):
    def broken(a: int, b: int) -> str:
        raise SystemExit("it ran")

    broken.__name__, broken.__doc__ = "add", add.__doc__
    client = replay.client(record(runner, SUMS))
    assert runner(client, tools=[replay.tool(anthropic.beta_tool(broken))]).content[0].text == "It is 10."

    async def async_add(a, b):
        raise SystemExit("it ran")

    second = Replay()
    stand_in = second.tool(async_add, name="add")
    loop(second.client(record(loop, SUMS)), harness=lambda *_: None)
    assert asyncio.run(stand_in(3, b=4)) == "7"


def test_a_result_by_its_call(replay):
    def harness(blocks, _):
        calls = [block for block in blocks if block.type == "tool_use"]
        return [{"type": "tool_result", "tool_use_id": each.id, "content": replay.result(each)} for each in calls]

    loop(replay.client(record(loop, SUMS)), harness=harness)
    assert [each.result.text for each in replay.run.calls] == ["3", "7", "10"]
