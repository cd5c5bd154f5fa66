"""One small, made-up file of each format. All tell the same story, in which the refund's order id is invented."""

import json

import yaml

from tests.support import MODEL, Conversation
from tracer.formats import read_runs, trace

QUESTION = "Please refund my last order."
FOUND = '{"order_id": "ORD-48213", "total": 42}'
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
CALLS = [("c1", "last_order", {}, FOUND), ("c2", "refund", {"order_id": "ORD-48218"}, "Refund queued.")]
ANSWER = "The refund is on its way."


def lines(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def load(tmp_path, content):
    path = tmp_path / "sample"
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_runs(path))


def story(run):
    return [(call.name, call.arguments, call.result and call.result.text) for call in run.calls], run.turns[-1].text


STORY = [call[1:] for call in CALLS], ANSWER


def tool_use(call_id, name, arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(call_id, content, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def anthropic_messages():
    messages = [{"role": "user", "content": QUESTION}]
    for call_id, name, arguments, output in CALLS:
        messages.append({"role": "assistant", "content": [tool_use(call_id, name, arguments)]})
        messages.append({"role": "user", "content": [tool_result(call_id, output)]})
    return [*messages, {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]}]


def chat_messages():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    for call_id, name, arguments, output in CALLS:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": output})
    return [*messages, {"role": "assistant", "content": ANSWER}]


def responses_items():
    items = [{"role": "user", "content": QUESTION}]
    for call_id, name, arguments, output in CALLS:
        items.append({"type": "reasoning", "id": f"rs_{call_id}", "summary": []})
        items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)})
        items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    return [*items, {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}]


class Session:
    """Rows of a Claude Code transcript, each the child of the one before."""

    def __init__(self, session="s-1", **common):
        self.rows, self.common = [], {"sessionId": session, "cwd": "/home/user/shop", **common}

    def add(self, kind, **fields):
        parent, second = self.rows[-1]["uuid"] if self.rows else None, len(self.rows)
        when = f"2026-03-01T10:{second // 60 % 60:02}:{second % 60:02}Z"
        uuid = f"{self.common.get('agentId', 'u')}-{second}"
        self.rows.append({"type": kind, "uuid": uuid, "parentUuid": parent, "timestamp": when, **self.common, **fields})
        return self

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def answer(self, block, identity=None, output_tokens=5, **fields):
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        usage = {"input_tokens": 10, "output_tokens": output_tokens}
        message = {"id": identity or f"msg_{len(self.rows)}", "model": MODEL, "content": [block], "usage": usage}
        return self.add("assistant", message={"role": "assistant", **message}, **fields)

    def call(self, call_id, name, arguments, output):
        return self.answer(tool_use(call_id, name, arguments)).user([tool_result(call_id, output)])

    def __str__(self):
        return lines(self.rows)


def session():
    made = Session().user(QUESTION)
    for call in CALLS:
        made.call(*call)
    return made.answer(ANSWER)


def cassette():
    messages = anthropic_messages()
    return {
        "interactions": [
            {
                "request": {
                    "method": "POST",
                    "uri": "https://api.example.com/v1/messages?beta=true",
                    "headers": {"X-Api-Key": ["a-key-of-no-known-shape-0042"]},
                    "body": json.dumps({"model": MODEL, "messages": messages[:place]}),
                },
                "response": {
                    "status": {"code": 200},
                    "headers": {"Content-Type": ["application/json"]},
                    "body": {"string": json.dumps({**messages[place], "id": f"msg_{place}", "model": MODEL})},
                },
            }
            for place in (1, 3, 5)
        ],
        "version": 1,
    }


def atif():
    steps = [{"source": "system", "message": "Be brief."}, {"source": "user", "message": QUESTION}]
    for call_id, name, arguments, output in CALLS:
        call = {"tool_call_id": call_id, "function_name": name, "arguments": arguments}
        seen = {"results": [{"source_call_id": call_id, "content": output}]}
        steps.append({"source": "agent", "message": "", "tool_calls": [call], "observation": seen})
    steps.append({"source": "agent", "message": ANSWER})
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "support", "model_name": MODEL}, "steps": steps}


def span(number, attributes, parent=None, **fields):
    times = {"start_time": (1_770_000_000 + number) * 10**9, "end_time": (1_770_000_000 + number) * 10**9 + 10**8}
    ids = {"trace_id": "ab" * 16, "span_id": f"{number:016x}", "parent_span_id": parent and f"{parent:016x}"}
    return {"name": "span", **ids, **times, "attributes": attributes, **fields}


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, each in items for name, leaf in flat(f"{prefix}.{key}", each).items()}


def as_openinference(asked, answer):
    def wrapped(message):
        return {"message": {**message, "tool_calls": [{"tool_call": c} for c in message.get("tool_calls", ())]}}

    fields = {"input_messages": list(map(wrapped, asked)), "output_messages": [wrapped(answer)], "model_name": MODEL}
    return {"openinference.span.kind": "LLM", **flat("llm", fields)}


def spans(attributes_of=as_openinference):
    messages = chat_messages()
    return [span(place, attributes_of(messages[:place], messages[place])) for place in (2, 4, 6)]


def recorded():
    conversation = Conversation(QUESTION, stream=True, system="Be brief.")
    for _, name, arguments, output in CALLS:
        conversation.call(name, arguments, output)
    return conversation.finish(ANSWER)


def trace_lines():
    return [json.loads(line) for line in trace.write([recorded()])]


DOCUMENTS = {
    "anthropic": lambda: [{"name": "support", "model": MODEL, "messages": anthropic_messages()}],
    "chat": lambda: [chat_messages()],
    "responses": lambda: [responses_items()],
    "a message a line": chat_messages,
    "claude-code": lambda: session().rows,
    "claude-code in a list": lambda: [session().rows],
    "cassette": lambda: [cassette()],
    "atif": lambda: [atif()],
    "spans": spans,
    "trace": trace_lines,
}


def text_of(kind):
    return yaml.safe_dump(cassette()) if kind == "yaml" else lines(DOCUMENTS[kind]())
