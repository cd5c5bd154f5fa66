import contextlib
from pathlib import Path

from textual import events
from tracer_tui.screens.runs import RunList

import tracer
from tests.tui.support import Script, finding, looked_up, save, settle, user_of
from tracer.model import Decision
from tracer.store import Store


async def test_stepping(shop):
    async with user_of(shop, "bad") as user:
        for keys, step in [
            ("g", 0), ("j", 1), ("n", 2), ("t", 3), ("t", 4), ("T", 3), ("n", 7), ("N", 2), ("s", 3), ("S", 2),
            ("e", 9), ("e", 12), ("E", 9), ("v", 19), ("G V", 19),
            ("]", 8), ("]", 14), ("[", 8), ("[", 14),  # around the ends, and never to the note
            ("g j b g c", 1), ("c", 8), ("g j b g c", 8), ("c c", 20),
        ]:  # fmt: skip
            await user.press(keys)
            assert user.step == step, keys
        await user.press("n")
        assert "There is no later turn." in user.sees
        for typed, step in (("12", 12), ("t2", 7), ("turn 1", 2), ("99", 2)):
            await user.answer(":", typed)
            assert user.step == step
        assert "There is no step 99" in user.sees


async def test_a_retry_loop_is_one_row_until_it_is_opened(shop):
    async with user_of(shop, "bad", (160, 50)) as user:
        await user.press("]")
        timeline = user.screen.timeline
        assert "┊" in user.sees  # the run opened at a finding within the loop
        await user.press("enter")
        assert "↻ refund ×4" in user.sees
        assert 'order_id "ORD-48213" → "ord-48213", same result' in user.sees
        assert timeline.count == 12
        for keys, step in (("j", 18), ("k", 14), ("k", 7), ("j enter", 14), ("j", 15)):
            await user.press(keys)
            assert user.step == step
        assert timeline.count == 21


async def test_parallel_calls_have_a_bracket_and_bars(shop):
    async with user_of(shop, "good") as user:
        first, second = [line for line in user.sees.splitlines() if "→" in line][:2]
        assert ("┌" in first, first.count("━"), "└" in second, second.count("━")) == (True, 1, True, 6)


async def test_to_the_source_of_a_value_and_back(shop):
    async with user_of(shop, "good", (160, 50)) as user:
        await user.press("t t t")
        assert '"ORD-48231"  ← step 5' in user.sees
        await user.press("u y")
        assert (user.step, user.inked("match"), user.app.clipboard) == (5, ["ORD-48231"], "ORD-48231")
        for key, step in (("u", 3), ("u", 1), ("d", 3), ("d", 5), ("d", 8), ("d", 8)):
            await user.press(key)
            assert user.step == step


async def test_an_invented_id_shows_the_nearest_with_what_differs(shop):
    async with user_of(shop, "bad", (160, 50)) as user:
        assert '"ORD-48213"  ← invented' in user.sees
        assert user.inked("differs") == ["3", "1"]
        await user.press("u")
        assert (user.step, user.inked("match")) == (5, ["ORD-48231"])
        await user.press("] ] right right left u")
        assert user.step == 8  # the loop's first attempt


async def test_sources_far_into_a_long_run_are_read_behind_the_screen(db):
    script = looked_up("long")
    for _ in range(520):
        script.turn("", ("read_policy", {"topic": "refunds"}, "As before.", 5))
    save(db, script.turn("", ("refund", {"order_id": "ORD-48231"}, "Paid.", 5)).turn("").run())
    async with user_of(db, "long") as user:
        await user.press("G T")
        await user.press("2")
        assert "messages  1,043" in user.sees
        await user.press("u")
        assert user.step == 5


async def test_what_the_model_saw(shop):
    async with user_of(shop, "good", (160, 80)) as user:
        await user.press("n n 2")
        assert all(text in user.sees for text in ("saw at turn 2", "1. User", "3. Result · call_2"))
        await user.press("3")
        assert "+ 3. Result · call_1" in user.sees
        assert "1. User" not in user.sees
        await user.press("4")
        assert '"refunds" | "returns", required' in user.sees
        await user.press("5")
        assert '"kind": "turn"' in user.sees
        await user.press("1")
        assert "Usage and timing" in user.sees


async def test_the_ledger_leads_to_the_biggest_result(shop):
    async with user_of(shop, "good") as user:
        for keys, step in (("L", None), ("enter", 6), ("L", None), ("g t", 2), ("L", None), ("tab j enter", 5)):
            await user.press(keys)
            assert step is None or user.step == step
        await user.press("L")
        for key, word in (("]", "later"), ("[", "earlier")):
            await user.press(key)
            assert f"no {word} cache break" in user.sees
        await user.press("tab")
        await user.click("████████████")
        assert user.step == 6


async def test_panes_findings_and_dismissing(shop):
    async with user_of(shop, "bad") as user:
        screen = user.screen
        await user.press("J")
        assert screen.detail.top > 0
        await user.press("K tab j")
        assert (screen.detail.top, user.step) == (1, 8)
        await user.press("shift+tab z")
        assert "Timeline" not in user.sees
        await user.press("escape ! g")
        assert (user.step, screen.finding.rule) == (0, "tool-design")
        await user.press("j i")
        assert [each.rule for each in tracer.load("bad").findings if each.dismissed] == ["invented-id"]
        await user.press("i enter")
        assert not any(each.dismissed for each in tracer.load("bad").findings)
        assert (screen.pane, user.step) == (screen.timeline, 8)


async def test_search_in_the_run(shop):
    async with user_of(shop, "bad") as user:
        await user.answer("/", "SUCH ORD")
        assert (user.step, "such ord" in user.inked("match")) == (9, True)
        await user.press("n n N")
        assert (user.step, "match 2/4" in user.sees) == (12, True)
        await user.press("escape n")
        assert user.step == 13
        await user.answer("/", "[zebra")
        assert "Nothing in this run holds “[zebra”" in user.sees


async def test_mouse(shop):
    async with user_of(shop, "bad", (160, 50)) as user:
        await user.click("step 5")
        assert (user.step, user.inked("match")) == (5, ["ORD-48231"])
        await user.click("Let me look")
        assert user.step == 2
        await user.click("4 Tools")
        assert "Tool · refund" in user.sees
        await user.click("2 Context")
        await user.click("◆ turn 6", times=2)
        assert user.screen.zoomed
        await user.pilot._post_mouse_events([events.MouseScrollDown], "#detail")
        await settle(user.pilot)
        assert user.screen.detail.top == 3
        await user.click("ledger")
        assert "Context by turn" in user.sees


async def test_into_a_sub_agent_and_out(db):
    child = Script("scout", parent="id-main", parent_call="call_2").turn("Found it.").run()
    title = Script("title", parent="id-main", side=True).turn("A title").run()
    save(db, looked_up("main").turn("Done.").run(), child, title)
    async with user_of(db) as user:
        assert "title" not in user.sees
    async with user_of(db, "main") as user:
        assert "↳ sub-agent" in user.sees
        await user.press("t t enter")
        assert user.screen.run.name == "scout"
        await user.press("escape")
        assert (user.screen.run.name, user.step) == ("main", 4)
        await user.press(">")
        assert isinstance(user.screen, RunList)
        assert user.screen.rows.count == 2


async def test_a_fault_in_a_sub_agent_shows_from_its_parent(db):
    child = Script("scout", parent="id-main", parent_call="call_2").turn("Found ORD-1.")
    save(db, looked_up("main").turn("Done.").run(), child.run(finding("invented-id", "error", 2, 1, "Made up.")))
    async with user_of(db, "main") as user:
        assert "findings in 1 sub-agent" in user.sees
        assert "↳ sub-agent ● invented-id" in user.sees
        await user.press("]")
        assert (user.screen.run.name, user.step) == ("scout", 2)


async def test_following_a_live_run_and_keeping_the_cursor(db):
    script = looked_up("live")

    async def grow(*findings):
        script.turn("", ("refund", {"order_id": "ORD-1"}, "Paid.", 5))
        save(db, script.run(*findings, status="running"))
        await user.poll()

    save(db, script.run(status="running"))
    async with user_of(db, "live") as user:
        await grow()
        assert (user.step, "following" in user.sees) == (9, True)
        await user.press("k")
        await grow(finding("duplicate-write", "error", 11, 3, "Paid twice."))
        assert (user.step, user.screen.timeline.count) == (8, 13)
        assert "New: ● duplicate-write at turn 3" in user.sees
        await user.press("F")
        await grow()
        assert user.step == 15


async def test_a_run_that_is_deleted_while_it_is_open(shop):
    async with user_of(shop) as user:
        await user.press("j enter")
        with contextlib.closing(Store(shop)) as store:
            store.delete(["id-good"])
        await user.pilot.press("G", "k", "2", "u", "y")
        await user.poll()
        assert isinstance(user.screen, RunList)
        assert "good" not in user.screen.selected["name"]


async def test_writing_a_test_and_exports_overwrites_nothing(shop):
    Path("bad.trace.jsonl").write_text("mine")
    async with user_of(shop, "bad") as user:
        await user.press("m")
        (test,) = Path("tests").glob("test_*.py")
        assert "invented-id" in test.read_text()
        assert str(test) in user.sees
        await user.press("x")
        await user.press("X")
    assert Path("bad.trace.jsonl").read_text() == "mine"
    assert len(tracer.load("bad-2.trace.jsonl").steps) == 21
    assert "ORD-48213" in Path("bad.html").read_text()


async def test_copy_pager_and_editor(db, monkeypatch, capsys):
    save(db, Script("odd", "red \x1b[31m text").run())
    monkeypatch.setenv("VISUAL", "sh -c 'cp \"$0\" edited'")
    async with user_of(db, "odd") as user:
        await user.press("y o")
        assert user.app.clipboard == "red \x1b[31m text"
        assert "cannot be handed" in user.sees
        monkeypatch.setattr(user.app, "suspend", contextlib.nullcontext)
        await user.press("O")
    assert Path("edited").read_text().strip() == "red \\x1b[31m text"


async def test_a_run_without_findings_opens_at_a_denial_or_where_it_broke_off(db):
    script = looked_up("denied")
    for verdict in ("allow", "deny"):
        script.builder.decide(Decision(call="call_1", verdict=verdict, rule="limit", reason="Too much."))
    save(db, script.turn("Sorry.").run(), looked_up("cut", day=-1).run(status="incomplete"))
    async with user_of(db) as user:
        assert "limit: Too much." in user.sees
        await user.press("enter")
        assert user.step == 8
        await user.press("escape j enter")
        assert user.step == 6
