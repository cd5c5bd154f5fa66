"""A scripted model behind Anthropic's Messages API, for the demo, the notebooks and tests."""

import json
import secrets
from collections.abc import Callable
from typing import Any

from tracer.analysis.tokens import estimate
from tracer.model import Block, Json
from tracer.proxy.http import Head, Request, Sink, refuse, respond
from tracer.proxy.server import Server
from tracer.wire import ANTHROPIC, Answer, api_for
from tracer.wire.sse import STREAM_TYPE

Script = Callable[[Json], list[Block] | Json]
"""From a request's body to the answer's content, or to fields of the answer that include `content`."""


def say(text: str) -> Block:
    return {"type": "text", "text": text}


def use(tool: str, /, **arguments: Any) -> Block:
    return {"type": "tool_use", "id": f"toolu_{secrets.token_hex(8)}", "name": tool, "input": arguments}


def answer_to(request: Json, scripted: list[Block] | Json) -> Json:
    """A whole message. Unless the script gives usage, it is estimated from the sizes."""
    fields = {"content": scripted} if isinstance(scripted, list) else scripted
    calls = any(block["type"] == "tool_use" for block in fields["content"])
    return {
        "id": f"msg_{secrets.token_hex(8)}",
        "type": "message",
        "role": "assistant",
        "model": request.get("model"),
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": estimate(json.dumps(request)),
            "output_tokens": estimate(json.dumps(fields["content"])),
            "cache_read_input_tokens": 0,
            "cache_creation_input_tokens": 0,
        },
        **fields,
    }


def scripted_model(script: Script) -> Server:
    """Use it as a context manager; its `url` is the base URL."""

    async def handle(request: Request, sink: Sink) -> None:
        if api_for(request.method, request.target) is not ANTHROPIC:
            return refuse(sink, 404, "not_found_error", "the scripted model answers only POST /v1/messages")
        body = json.loads(request.body)
        message = answer_to(body, script(body))
        request_id = f"req_{secrets.token_hex(8)}"
        if not body.get("stream"):
            headers = {"content-type": "application/json", "request-id": request_id}
            return respond(sink, 200, json.dumps(message).encode(), headers)
        sink.start(Head(200, [(b"content-type", STREAM_TYPE.encode()), (b"request-id", request_id.encode())], b"OK"))
        sink.write(ANTHROPIC.write_stream(Answer(message)))
        return sink.end()

    return Server(handle)
