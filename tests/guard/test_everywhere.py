"""Each guard, in each place where a policy runs: the call is stopped, and the decisions are the same."""

import contextlib
from dataclasses import dataclass, field

import anthropic
import openai
import pytest

import tracer
from tests.guard.support import APIS, QUESTION, Model, Shop, client_for, guarded_loop, guarded_proxy, own_loop, policy
from tests.support import MODEL
from tracer.demo.scripted import say, use
from tracer.wire import ANTHROPIC


def within_total(call, run):
    order = run.result_of("lookup_order", order_id=call.arguments["order_id"])
    if call.arguments["amount"] > min(200, order["total"]):
        return tracer.deny("That is over the limit.", f"the total is {order['total']}")
    return None


def look(order="ORD-1001"):
    return [say("Looking."), use("lookup_order", order_id=order)]


def refund(order="ORD-1001", amount=40):
    return [say("Refunding."), use("issue_refund", order_id=order, amount=amount)]


@dataclass
class Case:
    rule: str
    policy: dict
    turns: list
    runs: int
    """How many calls run before the one that is stopped."""
    params: dict = field(default_factory=dict)


def refunds(**rules):
    return policy(tools={"issue_refund": rules})


def scoped():
    return policy(tools={"read_file": {"paths": {"path": "workspace"}}})


CASES = {
    "tier": Case("tier", policy(tiers={"write": "deny"}), [look(), refund()], 1),
    "nobody to ask": Case("tier", refunds(tier="irreversible"), [look(), refund()], 1),
    "unlisted tool": Case("tier", policy(tiers={"irreversible": "deny"}), [look(), [use("wipe")]], 1),
    "unknown tool": Case("unknown-tool", policy(), [look(), [use("issue_refnud")]], 1),
    "dotted name": Case("unknown-tool", policy(tiers={"irreversible": "allow"}), [[use("shop.issue_refund")]], 0),
    "schema": Case("invalid-arguments", policy(), [look(), refund(amount="all of it")], 1),
    "business rule": Case("within-total", refunds(check=within_total), [look("ORD-1002"), refund("ORD-1002", 420)], 1),
    "rule that raises": Case("within-total", refunds(check=within_total), [look(), refund("ORD-1002")], 1),
    "invented id": Case("ids", refunds(ids=["order_id"]), [look(), refund("ORD-1002")], 1),
    "id in an error": Case("ids", refunds(ids=["order_id"]), [look("ORD-7777"), refund("ORD-7777")], 1),
    "order": Case("after", refunds(after=["lookup_order"]), [refund()], 0),
    "dot dot": Case("paths", scoped(), [[use("read_file", path=p)] for p in ("workspace/a", "workspace/../b")], 1),
    "symlink": Case("paths", scoped(), [[use("read_file", path="workspace/out/b")]], 0),
    "rule": Case("retry-loop", policy(rules={"retry-loop": "deny"}), [look("ORD-7777") for _ in range(4)], 3),
    "turns": Case("limits.turns", policy(limits={"turns": 2}), [look(), look("ORD-1002"), refund()], 2),
    "tokens": Case("limits.tokens", policy(limits={"tokens": 200}), [look(), refund()], 1),
    "cost": Case("limits.cost_usd", policy(limits={"cost_usd": 0.0006}), [look(), refund()], 1),
    "unknown cost": Case("limits.cost_usd", policy(limits={"cost_usd": 9}), [refund()], 0, {"model": "home-made"}),
    "time": Case("limits.seconds", policy(limits={"seconds": 1e-6}), [refund()], 0),
    "repeats": Case("limits.repeats", policy(limits={"repeats": 2}), [look(), look(), look()], 2),
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace" / "out").symlink_to(tmp_path)


def in_loop(db, case, api, model, shop, stream):
    with tracer.record(policy=case.policy) as rec:
        guarded_loop(rec, api, model.url, shop.tools, stream=stream, **case.params)
        return rec.run


def in_own_loop(db, case, api, model, shop, stream):
    with tracer.record(policy=case.policy) as rec:
        with contextlib.suppress(tracer.Denied):
            own_loop(api, rec.wrap(client_for(api, model.url)), shop.tools, rec.call, stream=stream, **case.params)
        return rec.run


def in_tool_runner(db, case, api, model, shop, stream):
    with tracer.record(policy=case.policy) as rec:
        tools = rec.guard(map(anthropic.beta_tool, shop.tools))
        params = {"model": MODEL, "max_tokens": 100, "messages": QUESTION, "stream": stream, **case.params}
        with contextlib.suppress(tracer.Denied):
            rec.wrap(client_for(api, model.url)).beta.messages.tool_runner(tools=tools, **params).until_done()
        return rec.run


def in_proxy(db, case, api, model, shop, stream):
    with guarded_proxy(db, model, case.policy) as proxy:
        with pytest.raises((anthropic.APIStatusError, openai.APIError), match=f"rule {case.rule}:"):
            own_loop(api, client_for(api, proxy.url), shop.tools, stream=stream, **case.params)
        return proxy.run


def until_stopped(decisions):
    told = [(each.call, each.verdict, each.rule) for each in decisions]
    return told[: 1 + next(place for place, each in enumerate(told) if each[1] != "allow")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", CASES)
def test_a_guard_stops_the_call_alike_in_every_place(db, name, stream):
    case = CASES[name]
    with Model(*case.turns) as model, tracer.record() as rec:
        with contextlib.suppress(TypeError):
            own_loop(ANTHROPIC, rec.wrap(client_for(ANTHROPIC, model.url)), Shop().tools, **case.params)
        expected = until_stopped(each.decision for each in tracer.what_if(rec.run, case.policy))
    assert expected[-1][2] == case.rule
    # The tool runner answers a call of an unknown tool by itself.
    for place in (in_loop, in_own_loop, in_proxy, *([in_tool_runner] if case.rule != "unknown-tool" else [])):
        shop = Shop()
        with Model(*case.turns) as model:
            run = place(db, case, ANTHROPIC, model, shop, stream)
        assert until_stopped(run.decisions) == expected, place.__name__
        assert len(shop.ran) == case.runs, place.__name__
        assert not any(each.changed for each in tracer.what_if(run, case.policy)), place.__name__
        if case.rule.startswith("limits."):
            assert run.status == "incomplete", place.__name__


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS[1:], ids=lambda api: api.name)
@pytest.mark.parametrize("name", ["business rule", "id in an error", "turns"])
def test_openai_calls_are_stopped_too(db, name, api, stream):
    case = CASES[name]
    for place in (in_loop, in_own_loop, in_proxy):
        shop = Shop()
        with Model(*case.turns) as model:
            run = place(db, case, api, model, shop, stream)
        assert until_stopped(run.decisions)[-1][1:] == ("deny", case.rule), place.__name__
        assert len(shop.ran) == case.runs, place.__name__


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_a_good_run_passes_every_guard(db, api, stream):
    rules = refunds(ids=["order_id"], after=["lookup_order"], check=within_total)
    shop = Shop()
    with Model(look(), refund()) as model, guarded_proxy(db, model, rules) as proxy:
        own_loop(api, client_for(api, proxy.url), shop.tools, stream=stream)
        run = proxy.run
    assert shop.ran == [("lookup_order", "ORD-1001"), ("issue_refund", "ORD-1001", 40)]
    assert (run.status, [each.verdict for each in run.decisions]) == ("complete", ["allow", "allow"])
    assert any("handed out by lookup_order" in line for line in [run.decisions[1].reason, *run.decisions[1].evidence])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_oversized_result_ends_a_loop_that_cannot_cap_it(db, stream):
    turns = [[use("read_file", path="big")], refund()]
    case = Case("limits.result_tokens", policy(limits={"result_tokens": 500}), turns, 1)
    for place in (in_own_loop, in_tool_runner, in_proxy):
        shop = Shop()
        with Model(*turns) as model:
            run = place(db, case, ANTHROPIC, model, shop, stream)
        assert (len(model.requests), len(shop.ran), run.status) == (1, 1, "incomplete")
        assert run.decisions[-1].rule == case.rule


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_phases(db, stream):
    rules, turns = policy(phases={"triage": ["lookup_order"]}), [look(), refund()]
    shop = Shop()
    with Model(*turns) as model, tracer.record(policy=rules) as rec:
        with pytest.raises(tracer.TracerError, match="Did you mean triage"):
            rec.phase("trage")
        rec.phase("triage")
        guarded_loop(rec, ANTHROPIC, model.url, shop.tools, stream=stream)
        run = rec.run
    assert [each.decision.rule for each in tracer.what_if(run, rules)] == ["tier", "phases"]
    case = Case("phases", rules, turns, 1, {"extra_headers": {"x-tracer-phase": "triage"}})
    with Model(*turns) as model:
        assert until_stopped(in_proxy(db, case, ANTHROPIC, model, shop, stream).decisions) == until_stopped(
            run.decisions
        )
    assert shop.ran == [("lookup_order", "ORD-1001")] * 2


async def test_the_async_tool_runner_with_an_async_person():
    paid = []

    async def issue_refund(order_id: str, amount: float) -> str:
        paid.append(amount)
        return "paid"

    async def ask(pending):
        return pending.arguments["amount"] < 100

    calls = [use("issue_refund", order_id="ORD-1001", amount=amount) for amount in (400, 40)]
    with Model(calls) as model, tracer.record(policy={}, ask=ask) as rec:
        client = rec.wrap(client_for(ANTHROPIC, model.url, is_async=True))
        tools = rec.guard([anthropic.beta_async_tool(issue_refund)])
        await client.beta.messages.tool_runner(tools=tools, model=MODEL, max_tokens=9, messages=QUESTION).until_done()
    assert paid == [40]
    assert [call.result.failed for call in rec.run.calls] == [True, False]


def test_calls_that_share_an_id_are_each_judged(db):
    calls = [{**use("issue_refund", order_id="ORD-1001", amount=amount), "id": "call_0"} for amount in (40, 400)]
    case = Case("within-total", refunds(check=within_total), [look(), calls], 0)
    for place, amounts in ((in_loop, [40]), (in_own_loop, [40]), (in_proxy, [])):
        shop = Shop()
        with Model(*case.turns) as model:
            run = place(db, case, APIS[1], model, shop, False)
        denied = next(each for each in run.decisions if each.rule == "within-total" and each.verdict == "deny")
        assert run.steps[denied.call_step].arguments["amount"] == 400, place.__name__
        assert [each[2] for each in shop.ran[1:]] == amounts, place.__name__
