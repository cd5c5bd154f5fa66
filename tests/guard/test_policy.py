"""The policy file, the judge's finer points, and what-if."""

import json

import pytest

import tracer
from tests.guard.support import QUESTION, Model, Shop, client_for, guarded_loop, one_turn, policy
from tests.support import ROOT, Conversation, cli
from tracer.demo.scripted import use
from tracer.guard.breakpoints import Breaks
from tracer.guard.policy import Policy
from tracer.rules.registry import rule_named
from tracer.wire import ANTHROPIC

TEXT = '[limits]\nturns = 12\ncost_usd = 1\n\n[tools.read_file]\ntier = "read"\npaths = { path = "./workspace" }\n'
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("find", "pay")]


def last_decision(conversation, arguments, rules=None, **pay):
    run = conversation.turn(use("pay", **arguments)).finish(None)
    tools = {"find": {"tier": "read"}, "pay": {"tier": "write", **pay}}
    return tracer.what_if(run, {"tools": tools, "rules": rules or {}})[-1].decision


def looked_up():
    call = use("lookup_order", order_id="ORD-1001")
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": '{"total": 40}'}
    return [*QUESTION, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def test_a_file_as_editors_save_it_with_folders_beside_it(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    loaded = Policy.load(path)
    assert (loaded.limits.turns, loaded.tool("read_file").paths) == (12, {"path": tmp_path.resolve() / "workspace"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[limit]", "unknown key 'limit'. Did you mean limits?"),
        ("[limits]\ntruns = 3", "limits: unknown key 'truns'. Did you mean turns?"),
        ('[limits]\nturns = "3"', "limits.turns: Input should be a valid integer, not '3'"),
        ("[limits]\ncost_usd = nan", "limits.cost_usd: "),
        ('[tiers]\nwrite = "dny"', "tiers.write: Input should be 'allow', 'ask' or 'deny', not 'dny'"),
        ('[rules]\nretry-lop = "deny"', "retry-lop"),
        ("[tools.a]\nid = []", "tools.a: unknown key 'id'. Did you mean ids?"),
        ('[tools.a]\nids = "order_id"', "tools.a.ids: "),
        ('[tools.a]\ncheck = "no_such_module:f"', "tools.a.check: cannot load no_such_module:f"),
        ('[tools.a]\ntier = "write"\ncache = true', "cache needs"),
        ('[tools.lookup_order]\n[tools.a]\nafter = ["lookup_ordr"]', "Did you mean lookup_order?"),
        ("[limits", "is not valid TOML"),
        ("#" * 2**21, "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(tracer.TracerError) as raised:
        tracer.record(policy=tmp_path / "policy.toml")
    assert message in str(raised.value)


@pytest.mark.parametrize("given", ["turn:0", "turn:x", "tool:", "retry-lop"])
def test_a_wrong_breakpoint_is_named(given):
    with pytest.raises(tracer.TracerError, match=given):
        Breaks.parse([given])


def test_a_policy_is_loaded_once(tmp_path):
    path, shop = tmp_path / "policy.toml", Shop()
    path.write_text('[tiers]\nirreversible = "deny"')
    with Model([use("wipe")]) as model, tracer.record(policy=path) as rec:
        path.write_text('[tiers]\nirreversible = "allow"')
        guarded_loop(rec, ANTHROPIC, model.url, shop.tools)
    assert shop.ran == []


@pytest.mark.parametrize(
    ("asked", "found", "arguments", "verdict"),
    [
        ("x", '{"id": "ORD-1001"}', {"id": "ORD-1001"}, "allow"),
        ("x", '{"note": "see\\nORD-1001."}', {"id": "ORD-1001"}, "allow"),
        ("x", '{"id": 48213}', {"id": 48213}, "allow"),
        ("x", "ORD-1001, ORD-1002", {"id": ["ORD-1001", "ORD-1002"]}, "allow"),
        ("ORD-5555", '{"total": 3}', {"id": "ORD-5555"}, "allow"),
        ("ORD-6666", '{"total": 3}', {"id": "ORD-6666"}, "deny"),
        ("x", '{"total": 3}', {"id": "ORD-5555"}, "deny"),
        ("ORD-5555", "Error: there is no ORD-5555", {"id": "ORD-5555"}, "deny"),
        ("x", "ORD-1001", {"id": "ORD-100"}, "deny"),
        ("x", "ORD-1001", {"id": "1001"}, "deny"),
        ("x", "ORD-1001", {"id": "ORD"}, "deny"),
        ("x", "ORD-1001", {"id": "ord-1001"}, "deny"),
        ("x", "ann@example.co.uk", {"id": "ann@example.co"}, "deny"),
        ("x", "ORD-1001", {"id": ["ORD-1001", "ORD-1002"]}, "deny"),
        ("x", "ORD-1001 ", {"id": ""}, "deny"),
        ("x", "ORD-1001 ", {"id": " "}, "deny"),
        ("x", "ORD-1001 None True", {"id": True}, "deny"),
        ("x", "ORD-1001 None", {}, "deny"),
        ("x", "ORD-1001", {"id": []}, "deny"),
    ],
)
def test_what_counts_as_handed_out(asked, found, arguments, verdict):
    conversation = Conversation("My order is ORD-5555.", tools=TOOLS).call("find", {"query": asked}, found)
    assert last_decision(conversation, arguments, ids=["id"]).verdict == verdict


def test_a_dotted_name_reaches_into_objects():
    for second, verdict in (("B-2002", "allow"), ("B-2003", "deny")):
        conversation = Conversation(tools=TOOLS).call("find", {}, "A-1001 B-2002")
        assert last_decision(conversation, {"to": [{"id": "A-1001"}, {"id": second}]}, ids=["to.id"]).verdict == verdict


@pytest.mark.parametrize(
    "path", ["/etc/hosts", "~/x", "in/../../x", "file:///etc", "in/a\0", "in/deep/../../x", 5, None, []]
)
def test_ways_out_of_a_folder(tmp_path, monkeypatch, path):
    (tmp_path / "in" / "a" / "b").mkdir(parents=True)
    (tmp_path / "in" / "deep").symlink_to(tmp_path / "in" / "a" / "b")
    monkeypatch.chdir(tmp_path)
    assert last_decision(Conversation(tools=TOOLS), {"path": path}, paths={"path": "in"}).verdict == "deny"
    assert last_decision(Conversation(tools=TOOLS), {"path": "in/deep/new"}, paths={"path": "in"}).verdict == "allow"


def test_a_mask_cannot_hide_a_way_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop, rules = Shop(), policy(tools={"read_file": {"paths": {"path": "in"}}})
    with Model([use("read_file", path="in/Bearer a1234567890/../../x")]) as model, tracer.record(policy=rules) as rec:
        guarded_loop(rec, ANTHROPIC, model.url, shop.tools)
        assert ".." not in rec.run.calls[0].arguments["path"]
        assert tracer.what_if(rec.run, rules)[0].decision.verdict == "deny"
    assert shop.ran == []


@pytest.mark.parametrize(
    ("returned", "verdict"),
    [
        (None, "allow"),
        ("ask", "ask"),
        (("ask", "Large."), "ask"),
        ({"verdict": "allow", "reason": "Small."}, "allow"),
        (True, "deny"),
        ("fine", "deny"),
        ({"verdict": "modify"}, "deny"),
        (tracer.modify({"n": 1}, "Less."), "modify"),
    ],
)
def test_what_a_business_rule_may_return(returned, verdict):
    assert last_decision(Conversation(tools=TOOLS), {}, check=lambda call, run: returned).verdict == verdict


def test_changed_arguments_are_checked_again():
    conversation = Conversation(tools=TOOLS).call("find", {}, "A-1001")
    changed = tracer.modify({"id": "A-9999"}, "Another.")
    assert last_decision(conversation, {"id": "A-1001"}, ids=["id"], check=lambda call, run: changed).rule == "ids"


def test_a_business_rule_cannot_see_the_future():
    seen = []
    run = Conversation(tools=TOOLS).call("pay", {}, "paid").call("pay", {}, "paid").finish()
    check = lambda call, run: seen.append([each.result is not None for each in run.calls])  # noqa: E731
    tracer.what_if(run, {"tools": {"pay": {"check": check}}})
    assert seen == [[False], [True, False]]


@pytest.mark.parametrize(
    ("tool", "name", "rule"),
    [
        ({"type": "browser_toolset_20260801"}, "browser.click", "tier"),
        ({"type": "browser_toolset_20260801"}, "b.click", "unknown-tool"),
        ({"type": "computer_use_preview"}, "computer", "tier"),
        (TOOLS[1], "pay.pay", "ids"),
    ],
)
def test_a_tool_under_the_name_that_its_provider_gives_it(tool, name, rule):
    run = Conversation(tools=[tool]).turn(use(name)).finish(None)
    assert tracer.what_if(run, {"tools": {"pay": {"ids": ["id"]}}})[-1].decision.rule == rule


def test_a_rule_that_raises_denies(monkeypatch):
    conversation = Conversation(tools=TOOLS)
    monkeypatch.setattr(rule_named("retry-loop"), "on_call", lambda self, call: 1 / 0)
    decision = last_decision(conversation, {}, {"retry-loop": "ask"})
    assert (decision.verdict, decision.rule) == ("deny", "rule-crash")


@pytest.mark.parametrize("rule", ["retry-loop", "invented-id"])
def test_a_model_that_corrects_itself_is_let_through(rule):
    conversation = Conversation(tools=TOOLS).call("find", {}, "ORD-1001")
    for _ in range(3):
        conversation.call("pay", {"order_id": "ORD-1010"}, "Error: no such order")
    assert last_decision(conversation, {"order_id": "ORD-1001"}, {rule: "deny"}).verdict == "allow"


def test_the_one_line_check_and_wrapped_functions():
    shop, calls = Shop(), [use("read_file", path="a"), use("wipe")]
    with Model(calls) as model, tracer.record(policy=policy()) as rec:
        _, (read, wipe) = one_turn(ANTHROPIC, rec.wrap(client_for(ANTHROPIC, model.url)), [], shop.tools)
        assert rec.check(read) == rec.check(read.id) == {"path": "a"}
        with pytest.raises(tracer.Denied, match="nobody to ask"):
            rec.check(wipe)
        with pytest.raises(tracer.Denied, match="cannot-judge"):
            rec.check(use("read_file", path="a"))
        read_file, guarded_wipe = rec.guard([shop.read_file, shop.wipe])
        assert read_file("a") == "line\n"
        for refused in (guarded_wipe, lambda: read_file("a")):  # the model asked for the read only once
            with pytest.raises(tracer.Denied):
                refused()
        assert [each.verdict for each in rec.run.decisions] == ["allow", "ask", "deny", "deny"]
    assert shop.ran == [("read_file", "a")]


def test_a_wrapped_tool_is_judged_in_the_conversation_that_called_it():
    shop, rules = Shop(), policy(tools={"issue_refund": {"after": ["lookup_order"]}})
    refunds = [[use("issue_refund", order_id="ORD-1001", amount=amount)] for amount in (1, 2)]
    with Model(*refunds) as model, tracer.record(policy=rules) as rec:
        client, (refund,) = rec.wrap(client_for(ANTHROPIC, model.url)), rec.guard([shop.issue_refund])
        for history in (QUESTION, looked_up()):
            one_turn(ANTHROPIC, client, history, shop.tools)
        with pytest.raises(tracer.Denied, match="only after"):
            refund("ORD-1001", 1)
        refund("ORD-1001", 2)


def test_a_business_rule_sees_the_calls_from_before_the_recording():
    seen, shop = [], Shop()
    rules = policy(tools={"read_file": {"check": lambda call, run: seen.extend(each.name for each in run.calls)}})
    with Model([use("read_file", path="a")]) as model, tracer.record(policy=rules) as rec:
        _, (block,) = one_turn(ANTHROPIC, rec.wrap(client_for(ANTHROPIC, model.url)), looked_up(), shop.tools)
        rec.check(block)
    assert seen == ["lookup_order", "read_file"]


def test_one_approval_does_not_cover_a_twin_call():
    answers = iter([True, False])
    with Model([use("wipe")] * 2) as model, tracer.record(policy={}, ask=lambda _: next(answers)) as rec:
        _, (first, twin) = one_turn(ANTHROPIC, rec.wrap(client_for(ANTHROPIC, model.url)), QUESTION, Shop().tools)
        rec.check(first)
        with pytest.raises(tracer.Denied, match="said no"):
            rec.check(twin)


def test_check_says_what_would_be_stopped_and_what_would_change(tmp_path):
    samples, strict = ROOT / "sample_traces", ROOT / "tracer" / "demo" / "policy.toml"
    done = cli("check", "--policy", strict, "--json", samples / "invented-id.trace.jsonl")
    (stopped,) = [each for each in json.loads(done.stdout) if each["rule"] == "policy"]
    assert (done.returncode, stopped["value"], stopped["calls"]) == (1, "ids", ["toolu_invented_id_2_1"])

    (tmp_path / "open.toml").write_text('[tiers]\nirreversible = "allow"')
    done = cli(
        "check",
        "--policy",
        tmp_path / "open.toml",
        *(samples / f"{n}.trace.jsonl" for n in ("refund-denied", "turn-cap")),
    )
    assert "would allow issue_refund" in done.stdout and "would allow turn 7" in done.stdout
    assert done.stdout.count("changes the recorded deny") == 2
