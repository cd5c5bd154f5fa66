import asyncio
import contextlib
import json
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

import tracer
from tests.guard.support import APIS, QUESTION, Model, Shop, client_for, guarded_loop, one_turn, policy
from tests.support import ROOT
from tracer.analysis.tokens import estimate
from tracer.demo.scripted import say, use
from tracer.guard.policy import PAGER
from tracer.proxy.http import respond
from tracer.record.recorder import Recorder
from tracer.store import Store
from tracer.wire import ANTHROPIC


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def play(request):
    """Runs the loop over some turns. Gives the outcome, the run, and every result that the model was sent."""

    def run(turns, tools, rules=None, ask=None, api=ANTHROPIC, **params):
        with Model(*turns) as model, tracer.record(policy=rules, ask=ask) as rec:
            outcome = guarded_loop(rec, api, model.url, tools, is_async=request.param, **params)
            outcome = asyncio.run(outcome) if request.param else outcome
            saved = rec.run
        return outcome, saved, [call.result for call in saved.calls]

    return run


def error_of(result):
    assert result.failed
    return json.loads(result.text)["error"]


def refund(amount=40):
    return use("issue_refund", order_id="ORD-1001", amount=amount)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_a_run_to_its_end_with_no_policy(play, api, stream):
    shop = Shop()
    tools = [anthropic.beta_tool(shop.lookup_order), shop.issue_refund]
    outcome, run, _ = play([[use("lookup_order", order_id="ORD-1001")], [refund()]], tools, api=api, stream=stream)
    assert (outcome.status, outcome.text, outcome.turns, len(shop.ran)) == ("complete", "Done.", 3, 2)
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (300, 30)
    assert outcome.usage == run.usage
    assert all(call.duration_ms is not None for call in run.calls)


def test_reads_overlap_within_their_limit_and_writes_keep_their_place(play):
    both, events, active, most = threading.Barrier(2, timeout=60), [], [], []

    def peek(n: int) -> int:
        active.append(n)
        most.append(len(active))
        both.wait()
        active.remove(n)
        events.append("read")
        return n

    def poke(n: int) -> int:
        events.append(n)
        return n

    calls = [use(name, n=n) for n, name in enumerate(["peek"] * 4 + ["poke", "poke", "peek", "peek"])]
    rules = {"tools": {"peek": {"tier": "read", "concurrency": 2}, "poke": {"tier": "write"}}}
    outcome, _, results = play([calls], [peek, poke], rules)
    assert [each["tool_use_id"] for each in outcome.messages[2]["content"]] == [call["id"] for call in calls]
    assert [each.text for each in results] == list("01234567")
    assert (events, max(most)) == (["read"] * 4 + [4, 5] + ["read"] * 2, 2)


def test_async_tools_need_an_async_client():
    async def fetch(n: int) -> dict:
        await asyncio.sleep(0)
        return {"n": n}

    with Model([use("fetch", n=1)]) as model, tracer.record() as rec:
        with pytest.raises(tracer.TracerError, match="async client"):
            guarded_loop(rec, ANTHROPIC, model.url, [fetch])
        asyncio.run(guarded_loop(rec, ANTHROPIC, model.url, [fetch], is_async=True))
        assert rec.run.calls[0].result.text == '{"n":1}'


def test_a_write_clears_the_cache(play):
    shop = Shop()
    looks = [[use("lookup_order", order_id="ORD-1001")] for _ in range(3)]
    play([*looks[:2], [refund()], looks[2]], shop.tools, policy(tools={"lookup_order": {"cache": True}}))
    assert [each[0] for each in shop.ran] == ["lookup_order", "issue_refund", "lookup_order"]


def test_a_repeated_write_gives_the_first_result(play):
    keys = []

    def issue_refund(order_id: str, amount: float, idempotency_key: str) -> str:
        keys.append(idempotency_key)
        return f"RFD-{len(keys)}"

    again = use("issue_refund", amount=40.0, order_id="ORD-1001")
    _, run, results = play([[refund()], [again], [refund(41)]], [issue_refund], policy())
    assert len(keys) == len(set(keys)) == 2
    assert results[1].text.startswith("RFD-1\n[tracer: this is a repeat")
    assert "idempotency_key" not in json.dumps(run.turns[0].setup.tools[0].input_schema)
    assert "duplicate-write" not in [finding.rule for finding in run.findings]


@pytest.mark.parametrize(("error", "tries"), [(ValueError("no funds"), 2), (TimeoutError(), 1)])
def test_a_failed_write_is_tried_again_only_if_it_surely_failed(play, error, tries):
    ran = []

    def issue_refund(order_id: str, amount: float) -> str:
        ran.append(amount)
        raise error

    _, run, _ = play([[refund()], [refund()]], [issue_refund], policy())
    assert len(ran) == tries
    assert (run.decisions[-1].rule == "unknown-outcome") == (tries == 1)


def test_errors_are_structured_and_bounded(play):
    def read_file(path: str) -> str:
        raise ConnectionError("x" * 50_000) if path == "far" else IndexError("no such line")

    calls = [use("read_file", path="far"), use("read_file", path="a"), use("read_flie"), use("read_file", path=5)]
    _, run, results = play([calls], [read_file], policy())
    far, near, unknown, invalid = map(error_of, results)
    assert (far["type"], far["retryable"], near["retryable"]) == ("ConnectionError", True, False)
    assert len(results[0].text) < 800 and "Traceback" not in results[0].text
    assert "Traceback" in run.calls[0].traceback and "x" * 50_000 in run.calls[0].traceback
    assert "Did you mean read_file?" in unknown["message"]
    assert invalid["message"].startswith("path: ")


def test_an_oversized_result_can_be_paged_through(play):
    text = "\n".join(f"línea {n} 語" for n in range(120))

    def read_file(path: str) -> str:
        return f"\x1b[31m{text}\x00\u202e"

    turns = [[use("read_file", path="a")], [use(PAGER, result=1, page=page) for page in (2, 3, 4)]]
    outcome, _, results = play(turns, [read_file], policy(limits={"result_tokens": 200}))
    assert outcome.status == "complete"
    assert all(estimate(each.text) <= 200 for each in results)
    assert f"call {PAGER} with result=1, page=2" in results[0].text
    assert "".join(each.text.partition("\n[tracer: ")[0] for each in results[:3]) == text
    assert "no such page" in error_of(results[3])["message"]


@pytest.mark.parametrize(
    ("answer", "amounts", "verdict"),
    [
        (True, [40], "allow"),
        (False, [], "deny"),
        ("yes", [], "deny"),
        ({"order_id": "ORD-1001", "amount": 5}, [5], "modify"),
        ({"order_id": "ORD-1001", "amount": "five"}, [], "deny"),
    ],
)
def test_an_irreversible_call_shows_its_plan_and_waits(play, answer, amounts, verdict):
    shop, asked = Shop(), []
    rules = {"tier": "irreversible", "plan": lambda call, run: f"Pay {call.arguments['amount']}."}

    def ask(pending):
        asked.append((pending.plan, list(shop.ran)))
        return answer

    _, run, _ = play([[refund()]], shop.tools, policy(tools={"issue_refund": rules}), ask)
    assert asked == [("Pay 40.", [])]
    assert [each[2] for each in shop.ran] == amounts
    assert [each.verdict for each in run.decisions] == ["ask", verdict]


def test_a_cap_gives_the_partial_result(play):
    turns = [[say(f"Found {n}."), use("read_file", path=str(n))] for n in range(5)]
    outcome, run, results = play(turns, Shop().tools, policy(limits={"turns": 2}))
    assert (outcome.status, outcome.text, outcome.usage.input_tokens) == ("incomplete", "Found 1.", 200)
    assert outcome.reason.startswith("limits.turns")
    assert (run.status, [each.text for each in results]) == ("incomplete", ["line\n"] * 2)


def test_the_calls_of_a_cut_off_answer_do_not_run(play):
    shop = Shop()
    outcome, _, _ = play([{"content": [refund()], "stop_reason": "max_tokens"}], shop.tools, policy())
    assert (outcome.status, shop.ran) == ("incomplete", [])
    assert outcome.messages[-1]["content"][0]["is_error"]


def test_a_false_claim_is_no_success(play):
    turns = [[refund()], [say("I have refunded your order successfully.")]]
    outcome, run, _ = play(turns, Shop().tools, policy(tiers={"write": "deny"}, rules={"ignored-result": "deny"}))
    assert (outcome.status, run.status, run.decisions[-1].rule) == ("incomplete", "incomplete", "ignored-result")


def test_tools_get_real_secrets_and_the_database_does_not(play, db):
    key, got = "sk-ant-" + "a1B2" * 10, []

    def save(token: str) -> str:
        got.append(token)
        return f"saved {token}"

    play([[use("save", token=key)]], [save], {"tools": {"save": {"tier": "write"}}})
    assert got == [key]
    assert not any(key.encode() in path.read_bytes() for path in db.parent.glob("tracer.db*"))


def test_no_piece_of_a_secret_is_left_where_text_is_cut(play, db):
    key = "sk-ant-" + "a1B2" * 30

    def read_file(path: str) -> str:
        return f"{'word ' * 120}{key} {'word ' * 120}"

    turns = [
        [use("read_file", path="a"), use("read_file", path=["x" * 100 + f" {key}"])],
        [use(PAGER, result=1, page=2)],
    ]
    outcome, _, _ = play(turns, [read_file], policy(limits={"result_tokens": 200}))
    assert key in outcome.messages[4]["content"][0]["content"]
    assert not any(b"a1B2a1B2" in path.read_bytes() for path in db.parent.glob("tracer.db*"))


def test_without_a_database_the_policy_holds_and_no_write_runs(db, monkeypatch):
    db.write_text("not a database, " * 100)
    monkeypatch.setattr(Recorder.flush, "__defaults__", (0.1,))
    shop, rules = Shop(), policy(tools={"lookup_order": {"after": ["read_file"]}})
    turns = [[use("lookup_order", order_id="ORD-1001")], [use("read_file", path="a")], [refund()]]
    with Model(*turns) as model, tracer.record(policy=rules) as rec:
        outcome = guarded_loop(rec, ANTHROPIC, model.url, shop.tools)
    assert shop.ran == [("read_file", "a")]
    assert "write-ahead" in outcome.messages[-2]["content"][0]["content"]


def test_control_characters_are_removed_inside_json_too(play):
    def read_file(path: str) -> dict:
        return {"lines": ["\x1b[31mred\x00"]}

    _, _, (result,) = play([[use("read_file", path="a")]], [read_file], policy())
    assert json.loads(result.text) == {"lines": ["red"]}


def test_a_sub_agent_spends_from_its_parents_cap():
    shop, outcomes = Shop(), []

    def delegate(task: str) -> str:
        outcomes.append(guarded_loop(rec, ANTHROPIC, inner.url, shop.tools))
        return outcomes[-1].text

    rules = policy(limits={"tokens": 300}, tools={"delegate": {"tier": "read"}})
    reads = [[use("read_file", path=path)] for path in "abc"]
    with Model([use("delegate", task="Read.")]) as outer, Model(*reads) as inner, tracer.record(policy=rules) as rec:
        outcomes.append(guarded_loop(rec, ANTHROPIC, outer.url, [delegate]))
    assert [(each.status, each.usage.total_tokens) for each in outcomes] == [("incomplete", 220), ("incomplete", 110)]
    assert shop.ran == [("read_file", "a")]


def test_identical_conversations_side_by_side_each_make_their_write():
    shop, turns, count = Shop(), [[use("read_file", path="a")], [refund()]], 8
    together = threading.Barrier(count, timeout=60)

    class InStep(Model):
        async def _answer(self, request, sink):
            together.wait()
            await super()._answer(request, sink)

    with contextlib.ExitStack() as stack, tracer.record(policy=policy()) as rec, ThreadPoolExecutor(count) as pool:
        urls = [stack.enter_context(InStep(*turns)).url for _ in range(count)]
        outcomes = list(pool.map(lambda url: guarded_loop(rec, ANTHROPIC, url, shop.tools), urls))
    assert [each[0] for each in shop.ran].count("issue_refund") == count
    assert {each.status for each in outcomes} == {"complete"}


def test_pages_and_parameters_survive_a_resume():
    def read_file(path: str) -> str:
        return path * 2000

    async def refused(request, sink):
        respond(sink, 400, b"{}", {})

    reads = [[use("read_file", path=path)] for path in "ab"]
    paging = [use(PAGER, result=result, page=2) for result in (1, 2)]
    rules = policy(limits={"result_tokens": 200})
    with Model(reads[0], [use("read_file", path="")], refused, reads[1], paging) as model:
        with tracer.record(policy=rules) as rec, pytest.raises(anthropic.BadRequestError):
            guarded_loop(rec, ANTHROPIC, model.url, [read_file], stop_sequences=["END"])
        with tracer.record(policy=rules) as rec:
            outcome = guarded_loop(rec, ANTHROPIC, model.url, [read_file], resume="last")
    assert [each["content"][:3] for each in outcome.messages[-2]["content"]] == ["aaa", "bbb"]
    assert model.requests[-1]["stop_sequences"] == ["END"]


def test_a_run_whose_writes_were_not_noted_is_not_resumed():
    shop = Shop()
    with Model([refund()]) as model, tracer.record() as rec:
        one_turn(ANTHROPIC, rec.wrap(client_for(ANTHROPIC, model.url)), QUESTION, shop.tools)
        with pytest.raises(tracer.TracerError, match="could be repeated"):
            guarded_loop(rec, ANTHROPIC, model.url, shop.tools, resume="last")
    assert shop.ran == []


AGENT = """
import os, signal, sys
import tracer
from tests.guard.support import ANTHROPIC, guarded_loop

url, ledger, moment = sys.argv[1:]

def issue_refund(order_id: str, amount: float) -> str:
    with open(ledger, "a") as file:
        file.write("paid\\n")
    if moment == "inside":
        os.kill(os.getpid(), signal.SIGKILL)
    return "RFD-1"

def read_file(path: str) -> str:
    os.kill(os.getpid(), signal.SIGKILL)

with tracer.record("refunds") as rec:
    guarded_loop(rec, ANTHROPIC, url, [issue_refund, read_file])
"""


@pytest.mark.parametrize("moment", ["after", "inside"])
def test_killed_at_a_write_and_resumed_leaves_one_write(db, tmp_path, moment):
    ledger = tmp_path / "ledger"

    def issue_refund(order_id: str, amount: float) -> str:
        ledger.write_text(ledger.read_text() + "paid\n")
        return "RFD-2"

    tools = [issue_refund, Shop().read_file]
    with Model([refund(), use("read_file", path="a")], [refund()]) as model:
        assert subprocess.run([sys.executable, "-c", AGENT, model.url, ledger, moment], cwd=ROOT).returncode == -9
        for turns in (3, 3):  # the second time, it resumes a run that resumed
            with tracer.record("refunds") as rec:
                outcome = guarded_loop(rec, ANTHROPIC, model.url, tools, resume="refunds")
            assert (outcome.status, outcome.turns, outcome.usage.input_tokens) == ("complete", turns, 300)
    assert ledger.read_text() == "paid\n"
    told = [request["messages"][-1]["content"][0]["content"] for request in model.requests[1:]]
    expected = "RFD-1\n[tracer: this is a repeat" if moment == "after" else "nobody knows whether it took effect"
    assert len(told) == 2 and all(expected in each for each in told)

    store = Store(db)
    store.delete([run["id"] for run in store.runs()])
    assert sqlite3.connect(db).execute("SELECT count(*) FROM write_rows").fetchone() == (0,)


@pytest.mark.parametrize("cap", [220, 300, 440, 500, 10_000])
def test_what_if_agrees_with_the_guard_on_a_cap_that_sub_agents_share(cap):
    def delegate(task: str) -> str:
        with Model([use("read_file", path=task)]) as inner:
            return guarded_loop(rec, ANTHROPIC, inner.url, Shop().tools).text

    rules = policy(limits={"tokens": cap}, tools={"delegate": {"tier": "write"}})
    with Model([use("delegate", task=task) for task in "ab"]) as outer, tracer.record(policy=rules) as rec:
        guarded_loop(rec, ANTHROPIC, outer.url, [delegate])
    parent, *children = rec.runs
    assert [(run.parent, run.parent_call) for run in children] == [
        (parent.id, call.id) for call in parent.calls[: len(children)]
    ]
    for run in rec.runs:
        rulings = tracer.what_if(run, rules)
        assert not any(each.changed for each in rulings)
        live = [each.reason for each in run.decisions if each.verdict == "deny"][:1]
        assert [each.decision.reason for each in rulings if each.decision.verdict == "deny"] == live
