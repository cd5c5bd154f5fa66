import json

import pytest
from tracer_tui.library import Library
from tracer_tui.screens.diff import DiffScreen
from tracer_tui.screens.runs import RunList

from tests.support import cli
from tests.tui.support import Script, bad_run, good_run, save, user_of
from tracer.errors import TracerError
from tracer.formats import trace


def many(count):
    return [Script(f"run-{number}", day=-2 - number).turn("Hello.").run() for number in range(count)]


async def test_enter_opens_a_run_at_its_finding_with_reason_and_fix_in_view(shop):
    async with user_of(shop) as user:
        await user.press("enter")
        assert "ORD-48213 was never given." in user.sees
        assert "Fix: This is how to fix invented-id." in user.sees
        await user.press("escape")
        assert isinstance(user.screen, RunList)


async def test_moving(shop):
    save(shop, *many(130))
    async with user_of(shop) as user:
        rows = user.screen.rows
        page = rows.room - 1
        moves = [("j down", 2), ("k", 1), ("up", 0), ("space pagedown ctrl+f", 3 * page), ("pageup ctrl+b", page)]
        for keys, cursor in [*moves, ("G", 131), ("g", 0), ("end", 131), ("home", 0), ("G", 131)]:
            await user.press(keys)
            assert rows.cursor == cursor, keys
        assert "run-129" in user.sees
        await user.press("[")
        assert user.screen.selected["name"] == "bad"
        await user.press("]")
        assert "No later run" in user.sees
        await user.press("y")
        assert user.app.clipboard == "id-bad"


async def test_filter_and_sort(shop):
    save(shop, Script("cut", day=-5, tags={"team": "a"}).turn("Hi.").run(status="failed"))
    async with user_of(shop) as user:
        for text, count in {
            "rule:retry-loop": 1,
            "tool:refund model:sonnet": 2,
            "cost:0.01": 1,
            "status:failed tag:team=a cu": 1,
            "nothing": 0,
        }.items():
            await user.answer("f", text)
            assert user.screen.rows.count == count, text
        await user.answer("f", "status:broken")
        assert "A status is one of" in user.sees
        await user.press("escape o")
        assert (user.screen.rows.count, user.screen.sort, user.screen.selected["name"]) == (3, "name", "bad")
        await user.press("O")
        assert user.screen.selected["name"] == "good"
        await user.click("cost")
        assert (user.screen.sort, user.screen.selected["name"]) == ("cost", "bad")


async def test_a_new_database_says_how_to_begin_and_fills_without_moving_the_cursor(db):
    async with user_of(db) as user:
        assert "tracer run -- " in user.sees
        await user.press("enter = y ] j")
        assert not db.exists()
        save(db, good_run())
        await user.poll()
        save(db, bad_run())
        await user.poll()
        assert "invented-id" in user.sees
        assert (user.screen.rows.cursor, user.screen.selected["name"]) == (1, "good")


async def test_findings_of_other_rules_are_redone_behind_the_screen(db):
    run = bad_run()
    run.findings = []
    save(db, run, checked=False)
    async with user_of(db, "bad") as user:
        assert user.screen.finding.rule == "invented-id"
        await user.press("escape")
        assert isinstance(user.screen, RunList)
    save(db, run, checked=False)
    async with user_of(db) as user:
        await user.poll()
        assert "invented-id" in user.sees


async def test_compare(shop):
    async with user_of(shop) as user:
        await user.press("= =")
        assert "This is run A" in user.sees
        await user.press("j =")
        assert isinstance(user.screen, DiffScreen)
        assert '+ {"order_id": "ORD-48231"}' in user.sees
        first = user.screen.rows.cursor
        await user.press("]")
        assert user.screen.rows.cursor > first
        for keys, name in (("[ a", "bad"), ("escape b", "good"), ("escape enter", "bad")):
            await user.press(keys)
            assert (user.screen.run.name, user.step) == (name, 8)
        await user.press("= j enter")
        assert isinstance(user.screen, DiffScreen)


async def test_search_in_all_runs(shop):
    async with user_of(shop) as user:
        await user.answer("/", "zebra")
        assert "Nothing matches" in user.sees
        await user.answer("/", "have refunded")
        await user.press("enter")
        assert (user.screen.run.name, user.step, user.inked("match")) == ("good", 10, ["have", "refunded"])


async def test_a_file_opens_as_a_list_or_as_its_one_run_and_stores_nothing(db, tmp_path):
    both, one = tmp_path / "both.jsonl", tmp_path / "one.jsonl"
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    both.write_text("".join(json.dumps({"name": name, "messages": messages}) + "\n" for name in "ab"))
    one.write_bytes(b"".join(trace.write([bad_run()])))
    async with user_of(db, str(both)) as user:
        assert (user.screen.rows.count, user.screen.selected["name"]) == (2, "a")
        await user.answer("/", "hello")
        assert len(user.screen.hits) == 2
    async with user_of(db, str(one)) as user:
        await user.press("i")
        assert "Only a stored run" in user.sees
    assert not db.exists()


async def test_help_palette_theme_and_quitting(shop):
    async with user_of(shop) as user:
        for keys in ("?", "q f1"):
            await user.press(keys)
            assert "Filter the list" in user.sees
        await user.press("escape")
        await user.answer(":", "sort by cost")
        assert user.screen.sort == "cost"
        await user.press("ctrl+p d a r k enter")
        assert user.app.theme == "tracer-light"
        await user.press("ctrl+t : down up down enter")
        assert user.app.theme == "tracer-dark"
        assert "No later run" in user.sees


@pytest.mark.parametrize("key", ["q", "ctrl+c"])
async def test_quit(shop, key):
    async with user_of(shop) as user:
        await user.pilot.press(key)
        assert user.app.return_code == 0


async def test_no_color_draws_without_any_colour(shop, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with user_of(shop, "bad") as user:
        styles = [s.style for strip in user.screen._compositor.render_strips() for s in strip if s.style]
        assert all(colour is None or colour.is_default for style in styles for colour in (style.color, style.bgcolor))
        assert any(style.reverse for style in styles)


def test_clear_errors_come_before_the_screen(shop, tmp_path):
    done = cli("view")
    assert (done.returncode, done.stdout) == (2, "")
    assert "needs a terminal" in done.stderr
    with pytest.raises(TracerError, match="no run's id or name"):
        Library.open(shop, "nobody")
    (tmp_path / "notes").write_text("not a database, and long enough to tell")
    with pytest.raises(TracerError, match="Cannot open"):
        Library.open(tmp_path / "notes", None)
