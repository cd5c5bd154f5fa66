"""Real proxy processes under load, killed or crowded onto one database."""

import asyncio
import random
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from tracer_tui.app import TracerApp
from tracer_tui.library import Library

from benchmarks.load import agent_loop, requests
from benchmarks.processes import free_port, serving, tracer_proxy, upstream
from tests.support import FULL_SIZE
from tracer.api.database import Database
from tracer.store import Store

pytestmark = pytest.mark.timeout(1800)


def stored_calls(db):
    """Each run's calls in order, as (agent, turn), which the scripted upstream spells out in their ids."""
    runs = {}
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        for run_id, call in connection.execute("SELECT run_id, id FROM calls ORDER BY run_id, step"):
            runs.setdefault(run_id, []).append(tuple(map(int, call.split("_")[1:])))
    return list(runs.values())


async def test_kill_9_loses_no_turn_older_than_a_second(db):
    Store(db).close()
    pick, promised = random.Random(0), set()

    async def agent(port, number, finished):
        async def on_turn(count):
            finished[number, count - 1] = time.monotonic()
            await asyncio.sleep(0.02)

        with pytest.raises(ConnectionError):
            await agent_loop(port, requests(number, 10_000, stream=number % 2), on_turn)

    with upstream() as upstream_port:
        for kill in range(100 if FULL_SIZE else 3):
            port, finished = free_port(), {}
            with serving(tracer_proxy(port, upstream_port, db), port) as proxy:
                agents = asyncio.gather(*(agent(port, kill * 4 + number, finished) for number in range(4)))
                await asyncio.sleep(pick.uniform(1.2, 2.2))
                proxy.kill()
                killed_at = time.monotonic()
                await agents
            # The default run shares its machine with other tests, so it cannot hold the recorder to the clock.
            promised |= {turn for turn, at in finished.items() if FULL_SIZE and at <= killed_at - 1}
            runs = stored_calls(db)
            assert promised <= {call for run in runs for call in run}
            assert all(run == [(run[0][0], turn) for turn in range(len(run))] for run in runs)

    assert runs
    database = Database(db)
    assert all(len(database.load(run["id"]).turns) == run["turns"] for run in database.store.runs(limit=8))


async def test_four_proxies_and_a_tui_share_one_database(db):
    turns, conversations = (49, 16) if FULL_SIZE else (5, 1)
    memory = []

    async def agent(port, number):
        for conversation in range(conversations):
            # A model that answers in a fifth of a second: faster than any real one.
            script = requests(number + 64 * conversation, turns, True, finish=True)
            await agent_loop(port, script, lambda _: asyncio.sleep(0.2))
            if number == 0:
                memory.append(max(proxy.memory_info().rss for proxy in proxies) >> 20)

    app = TracerApp(*Library.open(db, None))
    with ExitStack() as stack:
        upstream_port, ports = stack.enter_context(upstream()), []
        proxies = []
        for _ in range(4):
            ports.append(free_port())
            proxies.append(stack.enter_context(serving(tracer_proxy(ports[-1], upstream_port, db), ports[-1])))
        async with app.run_test():
            await asyncio.gather(*(agent(ports[number % 4], number) for number in range(64)))

    runs = stored_calls(db)
    assert Counter(map(tuple, runs)) == Counter(
        tuple((number, turn) for turn in range(turns)) for number in range(64 * conversations)
    )
    assert {(run["turns"], run["status"]) for run in Store(db).runs()} == {(turns + 1, "complete")}
    print("MB of the largest proxy after each round:", memory)
    assert memory[-1] <= 1.15 * memory[len(memory) // 2]
