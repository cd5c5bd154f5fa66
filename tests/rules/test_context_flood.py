import pytest

from tests.support.rules import bulk, tool, watch
from tracer.analysis.ledger import ledger
from tracer.demo.scripted import say
from tracer.text import dollars

RULE = "context-flood"


def test_a_huge_result_is_flagged_with_what_carrying_it_cost():
    run = watch(RULE).call("dump", {}, bulk(30_000)).call("get", {}, "ok").call("get", {}, "fine").finish()
    (finding,) = run.findings
    assert finding.calls == [run.calls[0].id] and finding.step == run.calls[0].result_step
    assert "30,001 tokens" in finding.message
    assert "3 turns" in finding.evidence[-1].text
    assert dollars(ledger(run).results[0].cost_usd) in finding.evidence[-1].text


@pytest.mark.parametrize(
    ("model", "context", "size", "flagged"),
    [
        ("claude-sonnet-4-5", 40_000, 20_500, True),
        ("claude-sonnet-4-5", 40_000, 19_000, False),
        ("gpt-4o", 40_000, 13_000, True),
        ("home-made", 40_000, 24_000, False),
        ("home-made", 40_000, 25_000, True),
        ("home-made", 1000, 8000, True),
        ("home-made", 1000, 7900, False),
        ("home-made", 9000, 8000, False),
    ],
)
def test_the_thresholds_for_one_result(model, context, size, flagged):
    run = watch(RULE, bulk(context), model=model).call("dump", {}, bulk(size)).finish()
    assert len(run.findings) == flagged


def test_an_unknown_cost_is_not_zero():
    (finding,) = watch(RULE, model="home-made").call("dump", {}, bulk(30_000)).finish().findings
    assert "cost unknown" in finding.evidence[-1].text


@pytest.mark.parametrize(("seeds", "calls"), [("aaaa", [4]), ("aa", []), ("abcd", [])])
def test_the_same_bulk_again_and_again(seeds, calls):
    talk = watch(RULE)
    for seed in seeds:
        talk.call("read_file", {"path": "big.txt"}, bulk(2500, seed))
    assert [len(finding.calls) for finding in talk.finish().findings] == calls


def test_fetching_again_what_was_trimmed_away_is_no_flood():
    talk = watch(RULE)
    for _ in range(4):
        talk.call("read_file", {"path": "big.txt"}, bulk(2500)).turn(say("Read.")).user("Once more.")
        talk.messages[-3] = {"role": "user", "content": [{**talk.messages[-3]["content"][0], "content": "[cleared]"}]}
    assert talk.finish().findings == []


@pytest.mark.parametrize(("count", "flagged"), [(10, False), (30, True)])
def test_results_piling_up_are_one_finding(count, flagged):
    talk = watch(RULE, options={"window": 20_000})
    for number in range(count):
        talk.call("search", {"page": number}, bulk(600, str(number)))
    assert ["piled up" in finding.message for finding in talk.finish().findings] == [True] * flagged


def test_a_flood_that_was_cleared_does_not_hide_a_later_pile():
    talk = watch(RULE, options={"window": 20_000}).call("dump", {}, bulk(30_000)).call("get", {}, "ok")
    del talk.messages[1:3]
    for number in range(30):
        talk.call("search", {"page": number}, bulk(600, str(number)))
    assert ["piled up" in finding.message for finding in talk.finish().findings] == [False, True]


def test_a_window_filled_by_the_user_is_no_pile():
    assert watch(RULE, bulk(150_000)).call("get", {}, "ok").finish().findings == []


@pytest.mark.parametrize(("deferred", "severities"), [(False, ["note"]), (True, [])])
def test_heavy_tool_definitions_are_a_note(deferred, severities):
    tools = [{**tool(f"tool_{n}", bulk(1000)), "defer_loading": deferred} for n in range(25)]
    assert [each.severity for each in watch(RULE, tools=tools).finish().findings] == severities


def test_a_small_run_does_not_look_the_window_up(monkeypatch):
    monkeypatch.setattr("tracer.rules.context_flood.context_window", lambda model: 1 / 0)
    assert watch(RULE).call("get", {}, bulk(2000)).finish().findings == []


def test_copies_that_differ_only_in_a_clock_are_the_same_bulk():
    talk = watch("context-flood")
    for second in range(3):
        talk.call("get_catalogue", {}, f"Fetched at 2031-01-02T03:04:0{second}Z\n{bulk(3000)}")
    (finding,) = talk.finish().findings
    assert "again and again" in finding.message
