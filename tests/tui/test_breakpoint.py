"""The breakpoint screen, against a real desk on loopback."""

import asyncio

import pytest
from tracer_tui.screens.breakpoint import BreakpointScreen

from tests.tui.support import settle, user_of
from tracer.guard.desk import Desk
from tracer.guard.pending import Pending
from tracer.model import Decision


@pytest.fixture
def desk(shop):
    desk = Desk(200, lambda _: None)
    with desk.serving(shop):
        yield desk


async def hold(desk, user, **fields):
    """Gives a task whose result is the operator's reply."""
    replies = []

    def weigh(reply):
        replies.append(reply)
        return Decision(verdict="allow")

    async def wait():
        call = {"call": "c", "tool": "refund", "arguments": {"amount": 420}, "run_id": "id-bad", **fields}
        await desk.wait(
            Pending(run="bad", turn=2, rule="limit", reason="Too much.", evidence=["Total: 89"], **call), weigh
        )
        return replies[-1]

    task = asyncio.create_task(wait())
    await asyncio.sleep(0)
    await user.app.poll_held()
    await settle(user.pilot)
    return task


async def test_each_answer_and_the_secret(shop, desk):
    async with user_of(shop) as user:
        await user.press("p")
        assert "No call is held" in user.sees
        held = await hold(desk, user)
        assert all(text in user.sees for text in ("Too much.", "Total: 89", '"amount": 420'))
        await user.answer("c", "wrong")
        assert "not this proxy's secret" in user.sees
        assert not held.done()
        user.screen.focused.value = desk.secret
        await user.press("enter")
        assert (await held).action == "continue"

        held = await hold(desk, user)
        await user.press("s")
        assert (await held).action == "step"
        for key, action in (("d", "deny"), ("x", "abort")):
            held = await hold(desk, user)
            await user.answer(key, "No.")
            assert ((await held).action, (await held).reason) == (action, "No.")

        held = await hold(desk, user)
        await user.press("e")
        user.screen.focused.text = "[89]"
        await user.press("ctrl+s")
        assert "must be an object" in user.sees
        user.screen.focused.text = '{"amount": 89}'
        await user.press("ctrl+s")
        assert (await held).arguments == {"amount": 89}


async def test_keys_meant_for_something_else_release_nothing(shop, desk):
    async with user_of(shop, "bad") as user:
        first = await hold(desk, user)
        second = await hold(desk, user, tool="merge", editable=False)
        user.app.secrets[user.app.held[0].proxy] = desk.secret
        await user.press("c s")
        assert "a call is held" in user.sees
        await user.press("p enter")
        assert user.step == 20
        await user.press("escape")
        assert isinstance(user.screen, BreakpointScreen)
        first.cancel()
        await asyncio.wait([first])
        await user.app.poll_held()
        await user.press("c")
        assert "nothing to answer" in user.sees
        await user.press("n e")
        assert "merge" in user.sees
        assert "cannot be edited" in user.sees
        assert not second.done()
        second.cancel()


async def test_an_edit_typed_in_one_burst_is_whole_before_the_call_runs(shop, desk):
    async with user_of(shop) as user:
        held = await hold(desk, user)
        user.app.secrets[user.app.held[0].proxy] = desk.secret
        await user.press("e")
        await user.burst("down end backspace backspace 5 left 1 ctrl+s")
        assert (await held).arguments == {"amount": 415}
