"""What `rec.wrap` adds to an SDK call whose transport answers at once, over a 200-turn loop.

With no model to wait for, the recorder's thread has no idle time to work in, so both figures are given: the call's own
time, and the whole loop's until everything is checked and stored.
"""

import json
import tempfile
import time
from pathlib import Path
from statistics import median

import anthropic
import httpx2

import tracer
from benchmarks import load

TURNS = 200
ROUNDS = 5


def client_for(stream: bool) -> anthropic.Anthropic:
    bodies = [b"".join(load.events(0, n)) if stream else json.dumps(load.answer(0, n)).encode() for n in range(TURNS)]
    headers, answers = {"content-type": "text/event-stream" if stream else "application/json"}, iter(bodies)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=iter([next(answers)])))
    return anthropic.Anthropic(
        api_key="k", base_url="http://127.0.0.1:1", http_client=httpx2.Client(transport=transport)
    )


def call(client: anthropic.Anthropic, stream: bool, messages: list) -> float:
    """The CPU time that it takes on the agent's own thread."""
    start = time.thread_time()
    if stream:
        with client.messages.stream(**load.PARAMS, messages=messages) as events:
            events.get_final_message()
    else:
        client.messages.create(**load.PARAMS, messages=messages)
    return time.thread_time() - start


def on_the_agents_thread(stream: bool, histories: list, db: Path) -> float:
    """Plain and recorded calls take turns, so that both meet the same machine."""
    with tracer.record(db=db) as recording:
        clients = client_for(stream), recording.wrap(client_for(stream))
        pairs = [[call(client, stream, messages) for client in clients] for messages in histories]
    return sum(recorded for _, recorded in pairs) / sum(plain for plain, _ in pairs)


def until_stored(stream: bool, histories: list, db: Path) -> float:
    plain, recorded = client_for(stream), client_for(stream)
    start = time.perf_counter()
    for messages in histories:
        call(plain, stream, messages)
    middle = time.perf_counter()
    with tracer.record(db=db) as recording:
        recorded = recording.wrap(recorded)
        for messages in histories:
            call(recorded, stream, messages)
    ratio = (time.perf_counter() - middle) / (middle - start)
    assert recording.run.turn_count == TURNS
    return ratio


def main() -> None:
    histories = [[load.question(0)]]
    for turn in range(TURNS - 1):
        said = {"role": "assistant", "content": load.answer(0, turn)["content"]}
        histories.append([*histories[-1], said, load.tool_result(0, turn)])
    with tempfile.TemporaryDirectory() as folder:
        for stream in (False, True):
            for measure in (on_the_agents_thread, until_stored):
                ratios = [measure(stream, histories, Path(folder, "tracer.db")) for _ in range(ROUNDS)]
                what = f"{'streamed' if stream else 'not streamed'}, {measure.__name__.replace('_', ' ')}"
                print(f"{what}: {median(ratios):.2f} times a plain call (target 1.10)")


if __name__ == "__main__":
    main()
