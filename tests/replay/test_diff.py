from hypothesis import given
from hypothesis import strategies as st

from tests.support import Conversation
from tracer.analysis.diff import diff
from tracer.analysis.diff_text import short_diff


def run_of(calls, **params):
    talk = Conversation(**params)
    for name, result in calls:
        talk.call(name, {}, result)
    return talk.finish()


def test_ids_and_times_do_not_count():
    found = diff(run_of([("read", "a")]), run_of([("read", "a")]))
    assert (found.first, found.changes) == (None, [])


def test_runs_meet_again_after_they_part():
    found = diff(run_of([("read", "a"), ("send", "ok")]), run_of([("read", "b"), ("check", "fine"), ("send", "ok")]))
    assert found.departure == "They first part at turn 1: the result of read differs."
    assert found.rows[found.first].lines() == ["- a", "+ b"]
    assert [row.step.name for row in found.rows if row.state == "added" and row.step.kind == "call"] == ["check"]
    assert [row.state for row in found.rows[-3:]] == ["same"] * 3


def test_changes_by_topic():
    def tool(name, description):
        return {"name": name, "description": description, "input_schema": {"type": "object"}}

    a = run_of([], system="Be kind.\nBe brief.", tools=[tool("read", "Old."), tool("gone", "")])
    b = run_of([("read", "x" * 200_000)], system="Be kind.\nBe long.", tools=[tool("read", "New.")])
    changes = diff(a, b).changes
    assert [(each.text, each.lines) for each in changes[:4]] == [
        ("the system prompt changed", ["- Be brief.", "+ Be long."]),
        ("read changed at description", ["- Old.", "+ New."]),
        ("gone was removed", []),
        ("read: 0 → 1", []),
    ]
    assert any(each.text.startswith("new: context-flood") for each in changes)
    assert {"turns", "tokens", "cost"} <= {each.topic for each in changes}


def test_unknown_cost_is_not_zero():
    (cost,) = (each for each in diff(run_of([]), run_of([], model="nobody")).changes if each.topic == "cost")
    assert cost.text.endswith("→ unknown")


CALLS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xy")), max_size=5)


@given(CALLS, CALLS)
def test_every_step_is_in_one_row_in_order(first, second):
    a, b = run_of(first), run_of(second)
    found = diff(a, b)
    assert [row.a for row in found.rows if row.a] == list(a.steps)
    assert [row.b for row in found.rows if row.b] == list(b.steps)
    assert (found.first is None) == (first == second)


def test_a_short_diff_is_short_printable_and_shows_the_place():
    old, new = short_diff("x" * 9000 + "left" + "y" * 9000, "x" * 9000 + "\x1b[2J" + "y" * 9000)
    assert "left" in old and "\\x1b[2J" in new and len(new) < 130
    assert short_diff("a", "a ") == ['- "a"', '+ "a "']
    assert short_diff("\n".join(map(str, range(100))), "")[-1].startswith("… and")
