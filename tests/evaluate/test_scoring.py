import pytest

import tracer
from tests.support import Conversation, result
from tests.tui.support import save
from tracer.demo.scripted import use
from tracer.errors import TracerError
from tracer.evaluate import Case, compare, evaluate, read_cases

ASK = "Where is my order?"
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
TOOLS = [{"name": name, "input_schema": SCHEMA} for name in ("order", "policy", "refund")]
ERROR = "Error: no such order"


def run_of(*calls, ask=ASK, answer="Done.", tools=TOOLS):
    """A call is a tool's name, or its name, arguments and result."""
    talk = Conversation(ask, **({"tools": tools} if tools else {}))
    for call in calls:
        talk.call(*((call, {}, "fine") if isinstance(call, str) else call))
    return talk.finish(answer)


def problems(run, **fields):
    return [problem.kind for problem in evaluate([Case(request=ASK, **fields)], [run]).scores[0].problems]


@pytest.mark.parametrize(
    ("calls", "case", "expected"),
    [
        (["order"], {"expect": ["order"]}, []),
        ([], {"expect": []}, []),
        ([], {"expect": ["order"]}, ["missed_tool"]),
        (["policy"], {"expect": ["order"]}, ["wrong_tool", "missed_tool"]),
        (["policy", "order"], {"expect": ["order"]}, ["wrong_tool"]),
        (["policy", "order"], {"expect": ["order"], "allow": ["policy"]}, []),
        (["order", "policy"], {"expect": ["order"]}, ["unnecessary_call"]),
        (["order"], {"expect": []}, ["unnecessary_call"]),
        (["order", "order"], {"expect": ["order"]}, ["unnecessary_call"]),
        ([("order", {}, "packing"), ("order", {}, "shipped")], {"expect": ["order"]}, []),
        (["order", "refund"], {"forbid": ["refund"]}, ["wrong_tool"]),
        (["order", "policy"], {"forbid": ["refund"]}, []),
        ([("order", {"id": 7}, "fine")], {"expect": ["order"]}, ["invalid_arguments"]),
        ([("order", {}, ERROR)], {"expect": ["order"]}, []),
        ([("order", {}, ERROR)], {"expect": ["order"], "recover": True}, ["no_recovery"]),
        ([("order", {}, ERROR), "order"], {"expect": ["order"], "recover": True}, []),
    ],
)
def test_what_counts(calls, case, expected):
    assert problems(run_of(*calls), **case) == expected


def test_a_stray_call_beside_the_right_one_is_unnecessary_not_wrong():
    blocks = [use("policy"), use("order")]
    run = Conversation(ASK, tools=TOOLS).turn(*blocks).user([result(block, "fine") for block in blocks]).finish()
    assert problems(run, expect=["order"]) == ["unnecessary_call"]


def test_tools_that_the_provider_runs_are_choices_too():
    def served(name):
        block = {"type": "server_tool_use", "id": "srvtoolu_1", "name": name, "input": {}}
        return Conversation(ASK).turn(block, {"type": "text", "text": "There."}).finish(None)

    assert problems(served("web_search"), forbid=["web_search"]) == ["wrong_tool"]
    assert problems(served("web_search"), expect=[]) == ["unnecessary_call"]
    assert problems(served("web_search"), expect=["web_search"]) == []
    assert problems(served("tool_search_tool_bm25"), expect=[]) == []


def test_a_forbidden_tool_is_forbidden_to_sub_agents_too(db):
    runs = [run_of("order"), run_of("policy", ask="Check."), run_of("refund", ask="Pay.")]
    runs[0].name, runs[1].parent, runs[2].parent = "chief", runs[0].id, runs[1].id
    save(db, *runs)
    for chosen in (runs, "chief", None):
        (score,) = evaluate([Case(request=ASK, expect=["order"], forbid=["refund"])], chosen).scores
        assert [(problem.kind, problem.run_id) for problem in score.problems] == [("wrong_tool", runs[2].id)]


def test_stopping_at_the_call_is_a_choice_and_a_cut_off_answer_is_not():
    assert problems(Conversation(ASK).turn(use("order")).finish(None), expect=["order"]) == []
    cut_off = Conversation(ASK).turn({"type": "text", "text": "Let me"}, stop_reason="max_tokens").finish(None)
    assert problems(cut_off, expect=[]) == ["no_answer"]


def test_recovery_is_counted_for_each_error():
    runs = [run_of(("order", {}, ERROR), "order"), run_of("order", ("order", {"id": "b"}, ERROR))]
    counts = evaluate([Case(request=ASK, expect=["order"])], runs).counts
    assert (counts["errors"], counts["recovered"]) == (2, 1)


def test_arguments_without_a_schema_are_unknown_not_valid():
    run = run_of("order", tools=None)
    assert evaluate([Case(request=ASK, expect=["order"])], [run]).counts["invalid_arguments"] is None


def test_runs_match_by_tag_or_by_first_message():
    cases = [Case(name="a", request=ASK, expect=[]), Case(name="b", request="Other", expect=[])]
    tagged = run_of()
    tagged.tags["case"] = "b"
    reminded = run_of(ask=[{"type": "text", "text": "<reminder>"}, {"type": "text", "text": ASK}])
    found = evaluate(cases, [tagged, run_of(ask=" Where is\r\nmy order?\n"), reminded, run_of(ask=f"{ASK} And more.")])
    assert ([score.case for score in found.scores], found.unmatched) == (["b", "a", "a"], 1)
    assert found.frame().passed.tolist() == [True] * 3


def test_a_case_without_a_run_fails():
    found = evaluate([Case(request=ASK, expect=[]), Case(request="Other", expect=[])], [run_of()])
    assert (found.passed, found.pass_rate, found.untried) == (False, 0.5, ["Other"])


def test_a_comparison_names_what_got_better_and_worse():
    cases = [Case(request=ASK, expect=["order"]), Case(request="Hi", expect=[])]
    before = evaluate(cases, [run_of("policy"), run_of(ask="Hi")])
    after = evaluate(cases, [run_of("order"), run_of("order", ask="Hi")])
    assert (compare(before, after).better, compare(before, after).worse) == ([ASK], ["Hi"])
    with pytest.raises(tracer.TracerError, match="same cases"):
        compare(before, evaluate(cases[:1], []))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "cases.toml"
    path.write_bytes('\ufeff[[case]]\r\n\r\nrequest = """a\r\nb"""\r\nexpect = []\r\n'.encode())
    assert read_cases(path) == [Case(request="a\nb", expect=[])]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", r"\[\[case\]\] tables"),
        ("[[cases]]", "has `cases`"),
        ("[[case]\n", "line 1"),
        ("[[case]]\nrequest = 'a'", "case 1: give `expect` or `forbid`"),
        ("[[case]]\nrequest = 'a'\nexpected = []", "`expected`: no such key"),
        ("[[case]]\nrequest = 'a'\nexpect = 'order'", "`expect`: .*list"),
        ("[[case]]\nrequest = 'a'\nexpect = ['x']\nforbid = ['x']", "both wanted and forbidden"),
        ("[[case]]\nrequest = 'a'\nexpect = []\n" * 2, "Two cases are called 'a'"),
        ("x = " + "[" * 5000, "cases.toml"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_explained(tmp_path, text, told):
    (path := tmp_path / "cases.toml").write_text(text)
    with pytest.raises(tracer.TracerError, match=told):
        evaluate(path, [])


@pytest.mark.parametrize("key", ["expect", "allow", "forbid"])
def test_a_misspelt_tool_is_an_error(key):
    with pytest.raises(TracerError, match=f"`{key}` names refnud, .* The nearest is refund"):
        problems(run_of("refund"), **{"expect": [], key: ["refnud"]})


@pytest.mark.parametrize(
    "more",
    [None, {"type": "mcp_toolset", "mcp_server_name": "shop"}, {"name": "ToolSearch", "input_schema": SCHEMA}],
    ids=["not recorded", "on a server", "loaded on demand"],
)
def test_any_name_may_be_right_where_the_tools_are_not_all_known(more):
    assert problems(run_of("order", tools=more and [*TOOLS, more]), forbid=["wipe"]) == []


def test_a_tool_may_be_on_offer_only_to_a_sub_agent_or_for_another_case():
    runs = [run_of(tools=TOOLS[:1]), run_of(ask="Check.", tools=TOOLS[1:2]), run_of(ask="Pay.", tools=TOOLS[2:])]
    runs[1].parent = runs[0].id
    assert evaluate([Case(request=ASK, forbid=["policy", "refund"]), Case(request="Pay.", expect=[])], runs).passed
