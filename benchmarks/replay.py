"""Replaying a 200-turn run, against the same SDK calls to a transport that returns canned bytes at once."""

import gc
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anthropic
import httpx2

from tracer.demo.scripted import answer_to, say, use
from tracer.formats import read_runs, trace
from tracer.record.clients import Watcher
from tracer.record.tracker import Labels, Tracker
from tracer.replay.fixture import Replay
from tracer.wire import ANTHROPIC, Answer

TURNS = 200
ROUNDS = 7
TARGET = 1.25
PARAMS: dict[str, Any] = {"model": "claude-sonnet-4-5", "max_tokens": 1024, "system": "You keep the books. " * 50}
QUESTION = {"role": "user", "content": "Check every order."}


@anthropic.beta_tool
def get_order(number: int) -> str:
    """Look an order up.

    Args:
        number: The order's number.
    """
    lines = [{"sku": f"SKU-{number}-{line}", "quantity": line, "price": 9.5 * line} for line in range(18)]
    return json.dumps({"id": f"ORD-{number:05}", "lines": lines})


def loop(client: Any, *, stream: bool) -> None:
    messages: list[Any] = [QUESTION]
    while True:
        if stream:
            with client.messages.stream(**PARAMS, tools=[get_order.to_dict()], messages=messages) as events:
                answer = events.get_final_message()
        else:
            answer = client.messages.create(**PARAMS, tools=[get_order.to_dict()], messages=messages)
        if answer.stop_reason != "tool_use":
            return
        call = answer.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": get_order.call(call.input)}
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": [result]}]


def runner(client: Any) -> None:
    client.beta.messages.tool_runner(**PARAMS, tools=[get_order], messages=[QUESTION]).until_done()


def canned_client(stream: bool) -> Callable[[], anthropic.Anthropic]:
    turns = [[say(f"Now order {n}."), use("get_order", number=n)] for n in range(TURNS - 1)] + [[say("All is well.")]]
    canned = [ANTHROPIC.write_response(Answer(answer_to(PARAMS, turn)), stream=stream) for turn in turns]

    def client() -> anthropic.Anthropic:
        pending = iter(canned)

        def handle(_: httpx2.Request) -> httpx2.Response:
            response = next(pending)
            return httpx2.Response(200, headers=response.headers, stream=httpx2.ByteStream(response.body))

        http_client = httpx2.Client(transport=httpx2.MockTransport(handle), trust_env=False)
        return anthropic.Anthropic(api_key="canned", base_url="http://127.0.0.1:0", http_client=http_client)

    return client


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.collect()
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(agent: Callable[[Any], None], stream: bool, path: Path) -> tuple[float, float, float]:
    """The canned calls; a whole replay, from opening the trace file to the verdict; and of that, reading the file."""
    client, tracker = canned_client(stream), Tracker(Labels("benchmark"), None)
    agent(Watcher(tracker.take).wrap(client()))
    (run,) = tracker.finish_all()
    assert run.turn_count == TURNS
    path.write_bytes(b"".join(trace.write([run])))

    def replayed() -> None:
        replay = Replay()
        agent(replay.client(path))
        replay.finish()

    works = (lambda: agent(client()), replayed, lambda: list(read_runs(path, mask=False)))
    rounds = [[cpu_seconds(work) for work in works] for _ in range(ROUNDS)]
    floor, replay, reading = map(min, zip(*rounds, strict=True))
    return floor, replay, reading


def main() -> None:
    cases: list[tuple[str, Callable[[Any], None], bool]] = [
        ("loop", partial(loop, stream=False), False),
        ("streamed loop", partial(loop, stream=True), True),
        ("tool runner, server-held history", runner, False),
    ]
    print(f"{TURNS} turns, CPU time, best of {ROUNDS}")
    with tempfile.TemporaryDirectory() as folder:
        for name, agent, stream in cases:
            floor, replay, reading = measure(agent, stream, Path(folder, "run.trace.jsonl"))
            figures = f"canned {floor * 1000:5.0f} ms  replay {replay * 1000:5.0f} ms (file: {reading * 1000:.0f})"
            print(f"{name:<34}{figures}  {replay / floor:.2f}x (target: at most {TARGET}x)")


if __name__ == "__main__":
    main()
