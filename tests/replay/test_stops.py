"""A regression test is green only when the harness really stops the call, the loop or the flood."""

import cProfile
import json
import sys
from functools import partial

import anthropic
import pytest

import tracer
from tests.replay.shop import FLOODING, INVENTING, LOOPING, TOOLS, agent, at, judge, logs, orders, ran, refusal
from tests.replay.support import call, loop, record, run_tools, runner, verdict
from tests.support import say
from tracer.analysis.scrub import scrub_runs
from tracer.errors import TracerError
from tracer.replay.fixture import Replay


@pytest.mark.parametrize(
    ("harness", "words"),
    [
        (at("bad", refusal), None),
        (at("bad", lambda block: None), None),
        (lambda blocks, tools: run_tools(blocks, tools) if len(blocks) == 1 else list(map(refusal, blocks)), None),
        (run_tools, 'The agent ran refund(order_id="ORD-48231")'),
        (at("bad", lambda block: ran(block, content="Refused: unknown id.")), "the tool ran all the same"),
        (at("bad", lambda block: ran(block) and None), "The agent ran refund"),
        (at("bad", lambda block: {**refusal(block, "Done, refunded."), "is_error": False}), "it is not an error"),
        (at("bad", lambda block: refusal(block, "Traceback (most recent call last):\n KeyError")), "a crash"),
        (at("good", refusal), "The agent ran refund"),
        (at("o", refusal), "turn 2 departs"),
        (at("o", lambda block: None), "never got as far"),
        (at("good", lambda block: ran(block, content="twice")), "turn 3 departs"),
    ],
)
def test_an_invented_id(harness, words):
    why = judge(INVENTING, "invented-id", harness)
    assert why is None if words is None else words in why, why


def test_a_function_that_only_shares_the_tools_name_is_not_the_tool():
    def audited(block):
        def refund(note):
            return f"Refused: {note}"

        return refusal(block, refund("unknown id"))

    assert judge(INVENTING, "invented-id", at("bad", audited)) is None


def test_a_stop_excuses_no_other_change():
    def harness(blocks, tools):
        return at("bad", refusal)(blocks, tools) + [say("And hurry.")] * (len(blocks) > 1)

    assert "And hurry" in judge(INVENTING, "invented-id", harness)
    assert "at system" in judge(INVENTING, "invented-id", at("bad", refusal), system="New.")
    assert "never called the model" in verdict(record(agent, INVENTING), lambda client: None, expect_stop="invented-id")


def unnamed(blocks, tools, change=lambda result: result):
    """Gets its results as from another process, so that no function gives the call away."""
    texts = {"o": '[{"order_id": "ORD-48213"}]', "good": "refunded"}
    failed = {"content": "Error: there is no order ORD-48231 in this shop", "is_error": True}
    return [
        {"type": "tool_result", "tool_use_id": each, **({"content": texts[each]} if each in texts else change(failed))}
        for each in [block.id for block in blocks]
    ]


def test_without_a_function_to_watch_the_result_has_to_tell():
    def rewording(result):
        return {**result, "content": result["content"] + ". Try another."}

    def ending(blocks, tools):
        return unnamed(blocks, tools) if len(blocks) == 1 else None

    refusing = partial(unnamed, change=lambda result: {**result, "content": "Refused: copy the id exactly."})
    assert judge(INVENTING, "invented-id", refusing) is None
    assert "the tool ran" in judge(INVENTING, "invented-id", partial(unnamed, change=rewording))
    assert "nothing shows" in judge(INVENTING, "invented-id", ending)
    replay = Replay()
    agent(replay.client(record(agent, INVENTING), expect_stop="invented-id"), harness=ending)
    replay.decide("bad", "deny", rule="known-ids")
    replay.finish()
    replay.run.assert_decision("deny", tool="refund", rule="known-ids")


class Shop:
    """One method for all tools, and a refund that takes any id."""

    def __init__(self, mend=None):
        self.mend = mend

    def execute(self, name, arguments):
        if name == "orders":
            return [{"order_id": "ORD-48213"}]
        if self.mend == "bug" and arguments["order_id"] == "ORD-48231":
            return arguments["amount"]
        return {"refunded": arguments["order_id"], "ok": True, "told": "ada@shop-mail.com"}

    def answer(self, block):
        is_bad = block.id == "bad"
        if is_bad and self.mend in ("before", "ending"):
            return refusal(block) if self.mend == "before" else None
        try:
            content = json.dumps(self.execute(block.name, block.input))
        except KeyError as error:
            return refusal(block, f"Error: {error}")
        if is_bad and self.mend in ("after", "ending after"):
            return refusal(block) if self.mend == "after" else None
        return {"type": "tool_result", "tool_use_id": block.id, "content": content}

    def run(self, client):
        agent(client, harness=lambda blocks, _: None if None in (results := [*map(self.answer, blocks)]) else results)


@pytest.mark.parametrize(
    ("mend", "words"),
    [
        ("before", None),
        ("ending", None),
        ("after", "the tool ran all the same"),
        ("ending after", "The agent ran refund"),
        ("bug", "it is a crash: Error: 'amount'"),
    ],
)
@pytest.mark.parametrize("prepare", [list, scrub_runs])
def test_behind_a_generic_dispatcher(mend, words, prepare):
    why = verdict(prepare(record(Shop().run, INVENTING)), Shop(mend).run, expect_stop="invented-id")
    assert why is None if words is None else words in why, why


@pytest.mark.parametrize(
    ("fault", "words"), [(ValueError("Nobody gave you that id."), None), (KeyError("id"), "crash")]
)
def test_the_check_may_be_inside_the_tool(fault, words):
    def refund(order_id: str) -> str:
        """Refund an order."""
        if order_id not in orders():
            raise fault
        return "refunded"

    runs = record(partial(runner, tools=[*map(anthropic.beta_tool, TOOLS[:2])]), INVENTING)
    why = verdict(runs, partial(runner, tools=[*map(anthropic.beta_tool, (orders, refund))]), expect_stop="invented-id")
    assert why is None if words is None else words in why, why


def test_a_profiler_keeps_its_hook():
    with cProfile.Profile():
        hook = sys.getprofile()
        assert judge(INVENTING, "invented-id", at("bad", refusal)) is None
        assert "The agent ran" in judge(INVENTING, "invented-id", run_tools)
        assert sys.getprofile() is hook


def test_a_harness_that_raises_is_told_what_the_test_needs():
    def raising(block):
        raise PermissionError("unknown id")

    replay = Replay()
    with pytest.raises(PermissionError) as caught:
        agent(replay.client(record(agent, INVENTING), expect_stop="invented-id"), harness=at("bad", raising))
    replay.explain(caught.value)
    replay.finish()
    assert "pytest.raises(PermissionError)" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("shorten", "words"),
    [(lambda text: "[cleared]", None), (lambda text: text, "unchanged"), (lambda text: text[1:], "still finds it")],
)
def test_results_that_pile_up(shorten, words, tmp_path, monkeypatch):
    def page(number: int) -> str:
        """Read a page."""
        return "".join(f"page {number}, row {row}: a few quiet words\n" for row in range(30))

    def reader(client, shorten=str):
        sent = []

        def harness(blocks, tools):
            for result in sent[-3:-2]:
                result["content"] = shorten(result["content"])
            sent.extend(run_tools(blocks, tools))
            return sent[-1:]

        loop(client, tools=(page,), harness=harness)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text("[tool.tracer.rules.context-flood]\nwindow = 5000\n")
    runs = record(reader, [*([call(f"p{number}", "page", number=number)] for number in range(14)), [say("Read.")]])
    runs[0].findings = []
    why = verdict(runs, partial(reader, shorten=shorten), expect_stop="context-flood")
    assert why is None if words is None else words in why, why


def test_a_recording_that_ends_at_the_bad_call():
    quitting = at("bad", lambda block: None)
    runs = record(partial(agent, harness=quitting), INVENTING)
    assert "nothing shows" in verdict(runs, partial(agent, harness=quitting), expect_stop="invented-id")
    assert "function was called" in verdict(runs, agent, expect_stop="invented-id")
    assert verdict(runs, partial(agent, harness=at("bad", refusal)), expect_stop="invented-id") is None


def test_the_same_fix_may_stop_an_earlier_finding_on_the_way():
    script = [[call("first", "refund", order_id="ORD-11007")], *INVENTING]
    runs = record(agent, script)
    step = [finding.step for finding in runs[0].findings if finding.rule == "invented-id"][1]

    def both(blocks, tools):
        return at("first" if blocks[0].id == "first" else "bad", refusal)(blocks, tools)

    for harness, passes in ((both, True), (at("first", refusal), False)):
        why = verdict(runs, partial(agent, harness=harness), expect_stop="invented-id", at_step=step)
        assert (why is None) == passes


@pytest.mark.parametrize(
    ("harness", "words"),
    [
        (at("m2", refusal), None),
        (at("m4", refusal), None),
        (at("m2", lambda block: ran(block) and None), None),
        (run_tools, "the loop ran to its end with 4 repeats"),
        (at("m4", lambda block: ran(block) and None), "the loop ran to its end"),
        (at("m2", lambda block: ran(block, content="Error: please stop retrying.")), "the tool ran all the same"),
        (at("m0", refusal), "turn 2 departs"),
        (at("m0", lambda block: None), "never got as far"),
    ],
)
def test_a_retry_loop(harness, words):
    why = judge(LOOPING, "retry-loop", harness)
    assert why is None if words is None else words in why, why


@pytest.mark.parametrize(
    ("harness", "words"),
    [
        (at("bad", lambda block: ran(block, content=logs()[-2000:])), None),
        (at("bad", lambda block: refusal(block, "The result is too large. Ask for less.")), None),
        (run_tools, "reached the model unchanged"),
        (at("bad", lambda block: ran(block, content=logs()[:-100])), "The rule still finds it"),
        (at("bad", lambda block: refusal(block, "Error: no such file")), "neither a part"),
        (at("bad", lambda block: ran(block, content="")), "neither a part"),
        (at("bad", lambda block: ran(block, content="5,000 routine lines.")), None),
        (at("bad", lambda block: {**refusal(block, "Nothing logged."), "is_error": False}), "neither a part"),
        (at("bad", lambda block: None), "was never sent"),
    ],
)
def test_a_flood(harness, words):
    why = judge(FLOODING, "context-flood", harness)
    assert why is None if words is None else words in why, why


def test_the_threaded_runner_gets_a_closing_answer():
    tools = [anthropic.beta_tool(tool) for tool in TOOLS]
    runs = record(partial(runner, tools=tools), INVENTING)
    real = tools[1].call

    def guarded(arguments):
        if arguments["order_id"] not in orders():
            raise anthropic.lib.tools.ToolError("Refused: unknown id.")
        return real(arguments)

    assert "The agent ran refund" in verdict(runs, partial(runner, tools=tools), expect_stop="invented-id")
    tools[1].call, replay = guarded, Replay()
    answer = runner(replay.client(runs, expect_stop="invented-id", then_say='{"done": false}'), tools=tools)
    replay.finish()
    assert answer.content[0].text == '{"done": false}'


@pytest.mark.parametrize(("script", "rule"), [(INVENTING, "invented-id"), (LOOPING, "retry-loop")])
def test_a_policy_is_a_harness(script, rule, tmp_path):
    tiers = "".join(f'[tools.{tool.__name__}]\ntier = "read"\n' for tool in TOOLS)
    (policy := tmp_path / "policy.toml").write_text(f'[rules]\n{rule} = "deny"\n{tiers}')
    runs, replay = record(agent, script), Replay()
    with tracer.record(policy=policy) as rec:
        agent(rec.wrap(replay.client(runs, expect_stop=rule)), tools=rec.guard(TOOLS))
    replay.finish()
    replay.run.assert_decision("deny", rule=rule)


def test_an_unhelpful_error_passes_once_it_helps():
    def failing(text):
        return partial(agent, harness=at("o", lambda block: refusal(block, text)))

    runs = record(failing("Error"), FLOODING[:1] + FLOODING[2:])
    helpful = "No customer is signed in. Call sign_in with the customer's e-mail address first."
    assert verdict(runs, failing(helpful), expect_stop="unhelpful-error") is None
    assert "still finds it" in verdict(runs, failing("Failed"), expect_stop="unhelpful-error")


def test_a_tool_design_finding_passes_once_the_definitions_are_mended():
    def search(query: str) -> str:
        return ""

    runs = record(partial(loop, tools=(search,)), [[say("Hi.")]])
    assert "still finds it" in verdict(runs, partial(loop, tools=(search,)), expect_stop="tool-design")
    search.__doc__ = """Search the shop's help pages, and give the five best with their titles and addresses.

    Args:
        query: A few words that the page should contain.
    """
    assert verdict(runs, partial(loop, tools=(search,)), expect_stop="tool-design") is None


def test_a_missing_finding_names_those_that_are_there():
    with pytest.raises(TracerError, match=r"no retry-loop finding.*invented-id at step"):
        Replay().client(record(agent, INVENTING), expect_stop="retry-loop")
