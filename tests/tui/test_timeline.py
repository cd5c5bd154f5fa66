from hypothesis import given
from hypothesis import strategies as st

from tests.tui.support import Script, finding
from tracer.analysis.detail import detail
from tracer.analysis.detail_context import Contexts
from tracer.analysis.timeline import Outline, folds
from tracer.wire import ANTHROPIC

steps = st.integers(0, 39)


@given(st.lists(st.tuples(steps, steps), max_size=6), st.sets(steps))
def test_an_outline_shows_each_step_or_the_fold_that_hides_it(spans, opened):
    loops = folds(finding("retry-loop", "warning", a, 1, "", evidence=[(b, "")]) for a, b in spans)
    outline = Outline(40, loops, opened)
    shown = [n for n in range(40) if not any(f.first < n <= f.last and f.first not in opened for f in loops)]
    assert [outline.step_at(line) for line in range(outline.length)] == shown
    assert [shown[outline.line_of(n)] for n in range(40)] == [max(s for s in shown if s <= n) for n in range(40)]


def test_arguments_stand_beside_their_schema():
    run = Script("a").turn("", ("refund", {"path": "a.py", "code": "x = 1\ny = 2"}, "Paid.", 1)).run()
    arguments, code, *_ = detail(run, 3)
    assert "not in the schema" in arguments.text
    assert arguments.text.endswith("order_id  missing\n  string, required · The order's id.")
    assert (code.text, code.language) == ("x = 1\ny = 2", "py")


def test_changes_name_the_prompt_tools_parameters_and_dropped_messages():
    script = Script("a", "First question.").turn("One.")
    script.params = {**script.params, "system": "Be brief.", "tools": script.params["tools"][:2], "max_tokens": 9}
    script.builder.configure(ANTHROPIC.read_params(script.params))
    script.builder.sync([ANTHROPIC.read_message({"role": "user", "content": "A summary."})])
    run = script.turn("Two.").run()
    changes = {section.title: section.text for section in Contexts().changes(run, run.turns[1])}
    assert {"System prompt changed", "Tool refund removed", "Parameters changed"} < changes.keys()
    assert (changes["+ 1. User"], changes["- 1. User"]) == ("A summary.", "First question.")
