"""A scripted model for all three APIs, a small shop, and the four places where a policy runs."""

import contextlib
import gzip
import json
from dataclasses import dataclass, field

import anthropic
import httpx2
import openai

import tracer
from tests.support import MODEL
from tracer.demo.scripted import say
from tracer.guard.breakpoints import Breaks
from tracer.guard.desk import Desk
from tracer.guard.operator import Operator
from tracer.guard.policy import Policy
from tracer.guard.proxy import Guarded
from tracer.guard.tools import Runnable
from tracer.model import Usage
from tracer.proxy.http import Head, respond
from tracer.proxy.mounts import Mounts
from tracer.proxy.recording import recorded
from tracer.proxy.server import Server
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels
from tracer.wire import ANTHROPIC, CHAT, RESPONSES, Answer, Reply, api_for
from tracer.wire.guarding import read_call, result_messages, tool_definition

APIS = (ANTHROPIC, CHAT, RESPONSES)
QUESTION = [{"role": "user", "content": "Please refund ORD-1001."}]
TIERS = {
    "lookup_order": {"tier": "read"},
    "read_file": {"tier": "read"},
    "issue_refund": {"tier": "write"},
}


def policy(**tables):
    """The shop's tiers, with more."""
    tools = tables.pop("tools", {})
    return {**tables, "tools": {name: {**TIERS.get(name, {}), **tools.get(name, {})} for name in {*TIERS, *tools}}}


class Shop:
    def __init__(self):
        self.ran = []
        self.tools = [self.lookup_order, self.issue_refund, self.read_file, self.wipe]

    def lookup_order(self, order_id: str) -> str:
        """Get an order."""
        self.ran.append(("lookup_order", order_id))
        if order_id not in ("ORD-1001", "ORD-1002"):
            raise LookupError(f"There is no order {order_id}.")
        return json.dumps({"order_id": order_id, "total": 420 if order_id == "ORD-1002" else 40})

    def issue_refund(self, order_id: str, amount: float) -> str:
        """Pay money back."""
        self.ran.append(("issue_refund", order_id, amount))
        return json.dumps({"refund": f"RFD-{len(self.ran)}"})

    def read_file(self, path: str) -> str:
        """Read a file."""
        self.ran.append(("read_file", path))
        return "line\n" * (2000 if "big" in path else 1)

    def wipe(self) -> str:
        """Delete everything."""
        self.ran.append(("wipe",))
        return "gone"


class Model(Server):
    """Answers each request with the next turn, then with "Done.". A turn can also be a handler."""

    def __init__(self, *turns, compress=False):
        super().__init__(self._answer)
        self.turns, self.requests, self.compress = turns, [], compress

    async def _answer(self, request, sink):
        api, body = api_for(request.method, request.target), json.loads(request.body or "{}")
        self.requests.append(body)
        turn = self.turns[len(self.requests) - 1] if len(self.requests) <= len(self.turns) else [say("Done.")]
        if callable(turn):
            return await turn(request, sink)
        fields = turn if isinstance(turn, dict) else {"content": turn}
        calls = any(block["type"] == "tool_use" for block in fields["content"])
        defaults = {"id": f"msg_{len(self.requests)}", "model": body["model"]}
        defaults |= {
            "usage": Usage(input_tokens=100, output_tokens=10),
            "stop_reason": "tool_use" if calls else "end_turn",
        }
        answer = Answer(api.write_reply(Reply(**{**defaults, **fields})))
        response = api.write_response(answer, stream=bool(body.get("stream")))
        if self.compress:
            return respond(sink, 200, gzip.compress(response.body), {**response.headers, "content-encoding": "gzip"})
        if not response.is_stream:
            return respond(sink, 200, response.body, response.headers)
        begin_stream(sink)
        sink.write(response.body)
        return sink.end()


def begin_stream(sink):
    sink.start(Head(200, [(b"content-type", b"text/event-stream")], b"OK"))


def client_for(api, url, *, is_async=False):
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(verify=False, trust_env=False)
    if api is ANTHROPIC:
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url, http_client=http)
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/openai", http_client=http)


def one_turn(api, client, messages, tools, *, stream=False, model=MODEL, **more):
    """The answer as it would be sent back, and its calls as the SDK gives them."""
    params = {"model": model, api.history_field: messages, **more}
    params["tools"] = [tool_definition(api, Runnable.of(tool).definition) for tool in tools]
    if api is ANTHROPIC:
        params["max_tokens"] = 100
        if stream:
            with client.messages.stream(**params) as events:
                content = events.get_final_message().content
        else:
            content = client.messages.create(**params).content
        return [{"role": "assistant", "content": content}], [each for each in content if each.type == "tool_use"]
    if api is CHAT:
        if stream:
            with client.chat.completions.stream(**params) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(**params).choices[0].message
        return [message.model_dump(exclude_none=True)], message.tool_calls or []
    if stream:
        with client.responses.stream(store=False, **params) as events:
            output = events.get_final_response().output
    else:
        output = client.responses.create(store=False, **params).output
    return [each.model_dump(exclude_none=True) for each in output], [e for e in output if e.type == "function_call"]


def own_loop(api, client, tools, around=None, **params):
    """A loop as users write it. `around(block)` is the one line that checks a call."""
    messages, by_name = list(QUESTION), {tool.__name__: tool for tool in tools}
    while True:
        answer, calls = one_turn(api, client, messages, tools, **params)
        if not calls:
            return
        results = []
        for block in calls:
            call_id, name, arguments = read_call(block)
            try:
                with around(block) if around else contextlib.nullcontext(arguments) as arguments:
                    result = {"content": by_name[name](**arguments)}
            except (tracer.Denied, LookupError) as error:
                result = {"content": getattr(error, "text", f"Error: {error}"), "is_error": True}
            results.append({"type": "tool_result", "tool_use_id": call_id, **result})
        messages += [*answer, *result_messages(api, results)]


def guarded_loop(rec, api, url, tools, *, model=MODEL, is_async=False, **params):
    opening = {} if "resume" in params else {api.history_field: QUESTION}
    return rec.loop(client_for(api, url, is_async=is_async), tools=tools, model=model, **opening, **params)


@dataclass
class Proxy:
    url: str
    recorder: Recorder
    operator: Operator
    desk: Desk | None
    shown: list = field(default_factory=list)

    @property
    def run(self):
        self.recorder.flush()
        return tracer.load(db=self.recorder.path)


@contextlib.contextmanager
def guarded_proxy(db, model, rules=None, breaks=(), *, seconds=None):
    """With `seconds`, there is an operator to ask."""
    recorder, mounts = Recorder(db, Labels("proxy")), Mounts.choose(model.url, model.url)
    desk = None if seconds is None else Desk(seconds, lambda text: None)
    loaded = None if rules is None else Policy.load(rules)
    handler = Guarded(recorded(mounts, recorder), recorder, loaded, Breaks.parse(breaks), desk)
    with contextlib.ExitStack() as stack:
        stack.callback(recorder.close)
        if desk:
            stack.enter_context(desk.serving(db))
        server = stack.enter_context(Server(handler, mounts=mounts))
        yield Proxy(server.url, recorder, Operator(db), desk)
