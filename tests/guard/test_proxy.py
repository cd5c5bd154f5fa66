import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracer
from tests.guard.support import (
    APIS,
    QUESTION,
    Model,
    Shop,
    begin_stream,
    client_for,
    guarded_proxy,
    one_turn,
    own_loop,
    policy,
)
from tests.support import MODEL, cli
from tracer.demo.scripted import say, use
from tracer.guard.holding import Hold
from tracer.guard.operator import WrongSecret
from tracer.proxy.http import Sink, respond
from tracer.wire import ANTHROPIC, CHAT, RESPONSES, Answer, Reply
from tracer.wire.guarding import read_call, tool_definition

NO_WRITES = policy(tiers={"write": "deny"})
ASK = policy(tiers={"write": "ask"})
LOOK, REFUND = use("lookup_order", order_id="ORD-1001"), use("issue_refund", order_id="ORD-1001", amount=40)
BODY = {"model": MODEL, "max_tokens": 9, "messages": QUESTION}
BODY["tools"] = [anthropic.beta_tool(tool).to_dict() for tool in Shop().tools]
STREAM = ANTHROPIC.write_stream(Answer(ANTHROPIC.write_reply(Reply([say("Refunding."), REFUND], model=MODEL))))

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
http = httpx2.Client(verify=False, trust_env=False, timeout=60)


def post(proxy, path="/v1/messages", **fields):
    return http.post(proxy.url + path, json={**BODY, **fields})


def held(proxy):
    deadline = time.monotonic() + 60
    while not (found := proxy.operator.pending()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found[0]


def answer(proxy, action, **details):
    pending = held(proxy)
    proxy.operator.answer(pending, action, proxy.desk.secret, **details)
    while pending.id in [each.id for each in proxy.operator.pending()]:
        time.sleep(0.01)
    return pending


def streaming(body):
    async def handle(request, sink):
        begin_stream(sink)
        sink.write(body)
        sink.end()

    return handle


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit


@both_ways
@pytest.mark.parametrize("compress", [False, True])
def test_one_denial_withholds_every_call_and_a_retry_stays_here(db, stream, compress):
    with Model([say("Hm."), LOOK, REFUND], compress=compress) as model, guarded_proxy(db, model, NO_WRITES) as proxy:
        first = post(proxy, stream=stream)
        retries = [post(proxy, stream=each) for each in (stream, not stream)]
        run = proxy.run
    assert "toolu_" not in first.text and "rule tier" in first.text
    assert (first.status_code, "event: error" in first.text) == ((200, True) if stream else (403, False))
    for refusal in retries if stream else [first, *retries]:
        assert (refusal.status_code, refusal.headers["x-should-retry"]) == (403, "false")
        assert "rule tier" in refusal.json()["error"]["message"]
    assert len(model.requests) == 1
    assert [(each.name, each.verdict, each.rule) for each in run.decisions] == [
        ("lookup_order", "allow", "tier"),
        ("issue_refund", "deny", "tier"),
        ("lookup_order", "deny", "withheld"),
    ]


@both_ways
def test_a_compressed_answer_that_passes_arrives_whole(db, stream):
    shop = Shop()
    with Model([LOOK], compress=True) as model, guarded_proxy(db, model, NO_WRITES) as proxy:
        own_loop(ANTHROPIC, client_for(ANTHROPIC, proxy.url), shop.tools, stream=stream)
    assert shop.ran == [("lookup_order", "ORD-1001")]


def test_words_stream_before_the_answer_ends_and_the_bytes_are_unchanged(db):
    seen = threading.Event()

    async def slowly(request, sink):
        begin_stream(sink)
        sink.write(STREAM[:-40])
        assert await asyncio.to_thread(seen.wait, 50)
        sink.write(STREAM[-40:])
        sink.end()

    with (
        Model(slowly) as model,
        guarded_proxy(db, model, policy()) as proxy,
        http.stream("POST", f"{proxy.url}/v1/messages", json={**BODY, "stream": True}) as response,
    ):
        body = b""
        for piece in response.iter_bytes():
            body += piece
            if b"Refunding." in body and not seen.is_set():
                assert b"tool_use" not in body
                seen.set()
    assert body.replace(b'event: ping\ndata: {"type":"ping"}\n\n', b"") == STREAM


class Kept(Sink):
    def __init__(self):
        self.body = b""

    def start(self, head):
        pass

    def write(self, data):
        self.body += data


@given(st.sampled_from(APIS), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 4000), max_size=30))
def test_however_a_stream_is_cut_only_its_words_pass(api, newline, cuts):
    document = api.write_reply(Reply([say("Refunding."), REFUND], model=MODEL))
    stream, kept = api.write_stream(Answer(document)).replace(b"\n", newline), Kept()

    async def feed():
        begin_stream(hold := Hold(kept, api))
        for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
            hold.write(stream[start:stop])
        hold.stop()

    asyncio.run(feed())
    assert stream.startswith(kept.body) and b"Refunding." in kept.body and b"issue_refund" not in kept.body


async def not_json(request, sink):
    respond(sink, 200, b"<tool_use>", {"content-type": "application/json"})


async def redirect(request, sink):
    respond(sink, 307, b"", {"location": "/elsewhere"})


@pytest.mark.parametrize(
    "upstream",
    [
        not_json,
        redirect,
        streaming(STREAM[:-60]),
        streaming(STREAM.replace(b'"type":"tool_use"', b'"type":"tool_use",')),
        streaming(STREAM + STREAM),
    ],
)
def test_an_answer_that_cannot_be_read_is_denied(db, upstream):
    with Model(upstream) as model, guarded_proxy(db, model, policy()) as proxy:
        response = post(proxy, stream=True)
        assert proxy.run.decisions[-1].rule == "cannot-judge"
    assert "cannot-judge" in response.text and "tool_use" not in response.text


def stream_of(api, *content):
    return api.write_stream(Answer(api.write_reply(Reply(list(content), model=MODEL))))


@pytest.mark.parametrize("api", [CHAT, RESPONSES], ids=lambda api: api.name)
def test_a_stream_cannot_hold_a_call_that_its_answer_lacks(db, api):
    harmless, refunding = stream_of(api, say("Hm.")), stream_of(api, REFUND)
    ending = b"event: response.completed"
    if api is RESPONSES:
        harmless, refunding = refunding.partition(ending)[0], ending + stream_of(api, LOOK).partition(ending)[2]
    with Model(streaming(harmless + refunding)) as model, guarded_proxy(db, model, NO_WRITES) as proxy:
        tools = [tool_definition(api, each) for each in BODY["tools"]]
        body = {"model": MODEL, "stream": True, "tools": tools, api.history_field: QUESTION}
        first, retry = (http.post(f"{proxy.url}/openai{api.path}", json=body) for _ in range(2))
    assert "cannot-judge" in first.text and "issue_refund" not in first.text
    assert (retry.status_code, len(model.requests)) == (403, 1)


@both_ways
def test_the_last_call_of_a_cut_off_answer_is_denied(db, stream):
    with Model({"content": [LOOK], "stop_reason": "max_tokens"}) as model, guarded_proxy(db, model, ASK) as proxy:
        text = post(proxy, stream=stream).text
    assert "cut off" in text and LOOK["id"] not in text


def test_nan_does_not_slip_past_a_limit(db):
    rules = policy(tools={"issue_refund": {"check": lambda call, _: "deny" if call.arguments["amount"] > 9 else None}})
    body = {"model": MODEL, "messages": QUESTION, "tools": [{"type": "function", "function": {"name": "issue_refund"}}]}
    with Model([use("issue_refund", amount=float("nan"))]) as model, guarded_proxy(db, model, rules) as proxy:
        assert "rule invalid-arguments" in http.post(f"{proxy.url}/openai{CHAT.path}", json=body).text


def test_carrying_on_after_a_denial_on_the_first_turn_counts_toward_the_cap(db):
    rules, turns = {**NO_WRITES, "limits": {"turns": 2}}, [[{**REFUND, "id": f"toolu_{n}"}] for n in range(4)]
    with Model(*turns) as model, guarded_proxy(db, model, rules) as proxy:
        for again in range(4):
            last = post(proxy, messages=[*QUESTION, *[{"role": "user", "content": "Try again."}] * again])
    assert "limits.turns" in last.text and len(model.requests) == 2


def test_claude_codes_sub_agents_share_their_parents_cap(db):
    with Model([LOOK]) as model, guarded_proxy(db, model, policy(limits={"tokens": 200})) as proxy:
        session = {"x-claude-code-session-id": "one"}
        agents = [session, *({**session, "x-claude-code-agent-id": name} for name in "ab"), {}]
        statuses = [
            http.post(
                f"{proxy.url}/v1/messages",
                json={**BODY, "messages": [{"role": "user", "content": str(each)}]},
                headers=each,
            ).status_code
            for each in agents
        ]
    assert statuses == [200, 200, 403, 200]


def test_the_upstreams_own_errors_pass_and_can_be_retried(db):
    async def overloaded(request, sink):
        respond(sink, 529, b'{"error": {"type": "overloaded_error"}}', {"content-type": "application/json"})

    error = b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "Later."}}\n\n'
    midway = streaming(STREAM[: STREAM.index(b"event: message_delta")] + error)
    with Model(overloaded, midway, [LOOK]) as model, guarded_proxy(db, model, policy()) as proxy:
        first, second, third = (post(proxy, stream=True) for _ in range(3))
    assert first.status_code == 529
    assert "overloaded_error" in second.text and "tool_use" not in second.text
    assert "lookup_order" in third.text


def test_endpoints_and_choices_that_cannot_be_judged_are_denied(db):
    async def counted(request, sink):
        respond(sink, 200, b"{}", {})

    choices = [say("No."), {"type": "choice", "index": 1, "content": [REFUND]}]
    with Model(counted, choices) as model, guarded_proxy(db, model, policy()) as proxy:
        for path in ("/v1/messages/batches", "/v1/complete", "/openai/completions", "/v1/models/m:generateContent"):
            assert post(proxy, path).status_code == 403
        assert http.get(f"{proxy.url}/openai/responses/resp_1").status_code == 403
        assert http.post(f"{proxy.url}/v1/messages", content=b"{").status_code == 403
        assert model.requests == []
        assert post(proxy, "/v1/messages/count_tokens").status_code == 200
        assert post(proxy, f"/openai{CHAT.path}", n=2, tools=[]).status_code == 403


def test_unknown_history_hands_out_nothing(db):
    rules = policy(tools={"issue_refund": {"ids": ["order_id"]}})
    results = [{"type": "tool_result", "tool_use_id": "toolu_unseen", "content": "ORD-1001"}]
    thread = {"type": "continue", "previous_message_id": "msg_unseen"}
    with Model([REFUND]) as model, guarded_proxy(db, model, rules) as proxy:
        response = post(proxy, messages=[{"role": "user", "content": results}], thread=thread)
    assert response.status_code == 403 and "history is unknown" in response.text


@both_ways
@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_an_edit_reaches_the_client(db, background, api, stream):
    edit = {"order_id": "ORD-1001", "amount": 5}
    with Model([say("Hm."), LOOK, REFUND]) as model, guarded_proxy(db, model, ASK, seconds=60) as proxy:
        agent = background(one_turn, api, client_for(api, proxy.url), QUESTION, Shop().tools, stream=stream)
        with pytest.raises(tracer.TracerError, match="refused by the rule invalid-arguments"):
            answer(proxy, "continue", arguments={"amount": 5})
        answer(proxy, "continue", arguments=edit)
        assert [read_call(call)[2] for call in agent.result()[1]] == [LOOK["input"], edit]
        run = proxy.run
    last = run.decisions[-1]
    assert (run.calls[1].arguments, last.arguments, last.by) == (REFUND["input"], edit, "operator")


def test_a_masked_secret_survives_an_edit(db, background):
    key = "sk-ant-" + "a1B2" * 10
    with Model([use("save", token=key, n=1)]) as model, guarded_proxy(db, model, None, ["step"], seconds=60) as proxy:
        agent = background(post, proxy)
        shown = held(proxy).arguments
        assert key not in shown["token"]
        with pytest.raises(tracer.TracerError, match="masked secret"):
            answer(proxy, "continue", arguments={"token": shown["token"] + "x"})
        answer(proxy, "continue", arguments={**shown, "n": 2})
        assert agent.result().json()["content"][0]["input"] == {"token": key, "n": 2}


def test_a_server_held_call_cannot_be_edited(db, background):
    with Model([REFUND]) as model, guarded_proxy(db, model, ASK, seconds=60) as proxy:
        agent = background(post, proxy, thread={"type": "create"})
        assert not held(proxy).editable
        with pytest.raises(tracer.TracerError, match="server keeps its own copy"):
            answer(proxy, "continue", arguments={"order_id": "ORD-1001", "amount": 5})
        answer(proxy, "continue")
        assert agent.result().json()["content"] == [REFUND]


@pytest.mark.parametrize(
    ("where", "actions", "turns"),
    [
        ("tool:issue_refund", ["continue"], [3]),
        ("turn:1", ["step", "continue"], [1, 2]),
        ("error", ["continue"], [3]),
        ("invented-id", ["continue"], [2]),
        ("step", ["continue"] * 3, [1, 2, 3]),
    ],
)
def test_breakpoints(db, background, where, actions, turns):
    shop, script = Shop(), [[LOOK], [use("lookup_order", order_id="ORD-1010")], [REFUND]]
    with Model(*script) as model, guarded_proxy(db, model, None, [where], seconds=60) as proxy:
        agent = background(own_loop, ANTHROPIC, client_for(ANTHROPIC, proxy.url), shop.tools)
        assert [answer(proxy, action).turn for action in actions] == turns
        agent.result()
    assert len(shop.ran) == 3


def test_an_abort_ends_the_run(db, background):
    with Model([LOOK], [REFUND]) as model, guarded_proxy(db, model, ASK, seconds=60) as proxy:
        agent = background(own_loop, ANTHROPIC, client_for(ANTHROPIC, proxy.url), Shop().tools)
        answer(proxy, "abort", reason="Enough.")
        with pytest.raises(anthropic.PermissionDeniedError, match="Enough"):
            agent.result()
        messages = [*model.requests[1]["messages"], {"role": "user", "content": "Try something else."}]
        assert post(proxy, messages=messages).status_code == 403
        assert (len(model.requests), proxy.run.status) == (2, "incomplete")


def test_no_answer_in_time_is_a_denial(db):
    with Model([REFUND]) as model, guarded_proxy(db, model, ASK, seconds=0.05) as proxy:
        assert "Nobody answered" in post(proxy).json()["error"]["message"]
        assert proxy.operator.pending() == []


def test_a_paused_stream_is_kept_alive_until_its_client_leaves(db, monkeypatch):
    monkeypatch.setattr("tracer.guard.holding.KEEP_ALIVE_SECONDS", 0.01)
    with Model([REFUND]) as model, guarded_proxy(db, model, ASK, seconds=60) as proxy:
        with http.stream("POST", f"{proxy.url}/v1/messages", json={**BODY, "stream": True}) as response:
            lines = response.iter_lines()
            held(proxy)
            assert [next(line for line in lines if line == "event: ping") for _ in range(3)]
        while proxy.run.decisions[-1].verdict == "ask":
            time.sleep(0.01)
        assert (proxy.run.decisions[-1].rule, proxy.operator.pending()) == ("withheld", [])


def test_only_the_secret_releases_a_call(db, background):
    with Model([REFUND]) as model, guarded_proxy(db, model, ASK, seconds=60) as proxy:
        agent = background(post, proxy)
        pending = held(proxy)
        http.post(f"{proxy.url}/_tracer/decisions", json={"call": pending.call, "verdict": "allow"}).raise_for_status()
        desk = f"http://127.0.0.1:{pending.proxy}"
        assert http.post(desk, content=json.dumps({"id": pending.id, "action": "continue"})).status_code == 403
        for guess in ("", "aaaa-bbbb-cccc-dddd", next(db.parent.glob("*-proxies/*")).read_text()):
            with pytest.raises(WrongSecret):
                proxy.operator.answer(pending, "continue", guess)
        # An approval holds only for the call that the operator was shown.
        with pytest.raises(WrongSecret):
            proxy.operator.answer(pending.model_copy(update={"tool": "lookup_order"}), "continue", proxy.desk.secret)
        assert not agent.done()
        answer(proxy, "deny")
        assert agent.result().status_code == 403


@pytest.mark.parametrize("source", ["stored", "file", "database"])
def test_check_counts_what_sub_agents_spent_against_the_cap(db, tmp_path, source):
    session = {"x-claude-code-session-id": "one"}
    with Model() as model, guarded_proxy(db, model) as proxy:
        for each in [session, *({**session, "x-claude-code-agent-id": name} for name in "ab")]:
            body = {**BODY, "messages": [{"role": "user", "content": str(each)}]}
            http.post(f"{proxy.url}/v1/messages", json=body, headers=each).raise_for_status()
    last, _, parent = (run["id"] for run in tracer.open().runs())
    (rules := tmp_path / "policy.toml").write_text("[limits]\ntokens = 200")
    (trace := tmp_path / "a.trace.jsonl").write_text(cli("export", parent).stdout)
    runs = {"stored": [parent], "file": [trace], "database": []}[source]
    found = json.loads(cli("check", *runs, "--policy", rules, "--rule", "policy", "--json").stdout)
    assert [(each["run_id"], each["value"]) for each in found] == [(last, "limits.tokens")]
    assert "220 tokens" in found[0]["message"]
