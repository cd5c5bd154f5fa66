"""An agent loop as raw HTTP, and the two servers that frame it: a scripted upstream and a bare byte relay.

All bytes are made before the clock starts, so that neither end takes much of the machine.
`python -m benchmarks.load upstream PORT` and `python -m benchmarks.load relay PORT UPSTREAM_PORT` serve.
"""

import asyncio
import json
import random
import sys
import time
from dataclasses import dataclass
from functools import lru_cache

import httptools
import uvloop

from tracer.proxy.http import Head, respond
from tracer.proxy.process import stop_signal
from tracer.proxy.server import Server
from tracer.wire.sse import write_event

MODEL = "claude-sonnet-4-5"
_letters = random.Random(0)
_WORDS = ["".join(_letters.choices("etaoinshrdlucmfwyp", k=_letters.randint(2, 9))) for _ in range(3000)]
_COMMONNESS = [sum(1 / rank for rank in range(1, count + 2)) for count in range(len(_WORDS))]


def prose(seed: object, size: int) -> str:
    """Words with the skewed frequencies of a language, so that it compresses about as well as one."""
    return " ".join(random.Random(str(seed)).choices(_WORDS, cum_weights=_COMMONNESS, k=size // 3))[:size]


def _record_id(agent: int, turn: int) -> str:
    return f"rec_{random.Random(f'{agent}/{turn}').getrandbits(40):010x}"


_SCHEMA = {"type": "object", "properties": {"record_id": {"type": "string", "description": "The record to read."}}}
PARAMS = {
    "model": MODEL,
    "max_tokens": 1024,
    "system": prose("system", 4096),
    "tools": [
        {"name": f"get_{_WORDS[n + 50]}", "description": prose(n, 200), "input_schema": _SCHEMA} for n in range(12)
    ],
}


def answer(agent: int, turn: int) -> dict:
    tool, arguments = PARAMS["tools"][turn % 12]["name"], {"record_id": _record_id(agent, turn)}
    content = [
        {"type": "text", "text": prose((agent, turn), 200)},
        {"type": "tool_use", "id": f"toolu_{agent}_{turn}", "name": tool, "input": arguments},
    ]
    usage = {"input_tokens": 2000 + 600 * turn, "output_tokens": 80}
    fields = {"type": "message", "role": "assistant", "model": MODEL, "stop_reason": "tool_use", "usage": usage}
    return {"id": f"msg_{agent}_{turn}", "content": content, **fields}


def tool_result(agent: int, turn: int) -> dict:
    text = json.dumps({"next": _record_id(agent, turn + 1), "notes": prose((turn, agent, "result"), 2000)})
    return {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": f"toolu_{agent}_{turn}", "content": text}],
    }


def question(agent: int) -> dict:
    return {"role": "user", "content": f"Follow the trail from {_record_id(agent, 0)}."}


@lru_cache(maxsize=1000)
def events(agent: int, turn: int) -> list[bytes]:
    """About fifty."""
    message = answer(agent, turn)
    words, call = message["content"]
    found = [{"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}]
    for index, (start, kind, field, text) in enumerate(
        [
            ({**words, "text": ""}, "text_delta", "text", words["text"]),
            ({**call, "input": {}}, "input_json_delta", "partial_json", json.dumps(call["input"])),
        ]
    ):
        found.append({"type": "content_block_start", "index": index, "content_block": start})
        for at in range(0, len(text), 5):
            found.append(
                {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: text[at : at + 5]}}
            )
        found.append({"type": "content_block_stop", "index": index})
    found.append({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 80}})
    return [write_event(event, event["type"]) for event in [*found, {"type": "message_stop"}]]


def requests(agent: int, turns: int, stream: bool, *, finish: bool = False):
    """Each turn's whole HTTP request. A header tells the upstream which answer is due, so it need not parse.

    With `finish`, one more turn follows, whose answer calls no tool.
    """
    opening = json.dumps({**PARAMS, "stream": stream})[:-1].encode() + b', "messages": ['
    history = json.dumps(question(agent)).encode()
    for turn in range(turns + finish):
        due = turn if turn < turns else -1
        body = opening + history + b"]}"
        yield (
            "POST /v1/messages HTTP/1.1\r\nHost: 127.0.0.1\r\ncontent-type: application/json\r\n"
            f"x-api-key: benchmark\r\nanthropic-version: 2023-06-01\r\nx-script: {agent} {due} {int(stream)}\r\n"
            f"content-length: {len(body)}\r\n\r\n"
        ).encode() + body
        said = {"role": "assistant", "content": answer(agent, turn)["content"]}
        history += f", {json.dumps(said)}, {json.dumps(tool_result(agent, turn))}".encode()


@dataclass
class Timing:
    first_byte: float
    whole: float


class _Client(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.done = transport, None

    async def send(self, request: bytes) -> Timing:
        self.parser, self.first = httptools.HttpResponseParser(self), None
        self.done = asyncio.get_running_loop().create_future()
        start = time.perf_counter()
        self.transport.write(request)
        end = await self.done
        assert self.parser.get_status_code() == 200
        return Timing(self.first - start, end - start)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, _):
        self.first = self.first or time.perf_counter()

    def on_message_complete(self):
        self.done.set_result(time.perf_counter())

    def connection_lost(self, exc):
        if self.done is not None and not self.done.done():
            self.done.set_exception(ConnectionError("the proxy went away"))


async def agent_loop(port: int, turns, on_turn=None) -> list[Timing]:
    transport, client = await asyncio.get_running_loop().create_connection(_Client, "127.0.0.1", port)
    timings = []
    try:
        for request in turns:
            if transport.is_closing():
                raise ConnectionError("the proxy went away")
            timings.append(await client.send(request))
            if on_turn:
                await on_turn(len(timings))
    finally:
        transport.close()
    return timings


@lru_cache(maxsize=1000)
def _whole(agent: int, turn: int) -> bytes:
    ending = {"content": [{"type": "text", "text": "The trail ends here."}], "stop_reason": "end_turn"}
    return json.dumps(answer(agent, turn) | (ending if turn < 0 else {})).encode()


async def scripted_upstream(request, sink) -> None:
    agent, turn, stream = map(int, request.fields["x-script"].split())
    if not stream or turn < 0:
        return respond(sink, 200, _whole(agent, turn), {"content-type": "application/json"})
    sink.start(Head(200, [(b"content-type", b"text/event-stream")], b"OK"))
    for event in events(agent, turn):
        sink.write(event)
        await asyncio.sleep(0)  # each event in a write of its own
    return sink.end()


class _Relay(asyncio.Protocol):
    def __init__(self, upstream_port=None, peer=None):
        self.upstream_port, self.peer = upstream_port, peer

    def connection_made(self, transport):
        self.transport = transport
        if self.peer is None:
            self.early = b""
            self.task = asyncio.ensure_future(self._connect())

    async def _connect(self):
        loop = asyncio.get_running_loop()
        self.peer, _ = await loop.create_connection(
            lambda: _Relay(peer=self.transport), "127.0.0.1", self.upstream_port
        )
        self.peer.write(self.early)

    def data_received(self, data):
        if self.peer is None:
            self.early += data
        else:
            self.peer.write(data)

    def connection_lost(self, exc):
        if self.peer is not None:
            self.peer.close()


async def _relay(port: int, upstream_port: int) -> None:
    server = await asyncio.get_running_loop().create_server(lambda: _Relay(upstream_port), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1] == "relay":
        uvloop.run(_relay(*map(int, sys.argv[2:])))
    else:
        with Server(scripted_upstream, int(sys.argv[2])):
            stop_signal().wait()
