"""Whatever happens to the recorder, the agent's traffic goes on, the user is told once, and stored runs stay whole."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack

import pytest

import tracer
from tests.support import FULL_SIZE, MODEL, Conversation, exchange, result
from tracer.demo.play import client_for
from tracer.demo.scripted import say, scripted_model, use
from tracer.model import Notice
from tracer.proxy.mounts import Mounts
from tracer.proxy.recording import recorded
from tracer.proxy.server import Server
from tracer.record import recorder as recorder_module
from tracer.record import saver, worker
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels
from tracer.rules.registry import rule_named
from tracer.store import Store
from tracer.store.writer import pack


class Agent:
    """A real SDK loop through the real proxy."""

    def __init__(self, url):
        self.client, self.messages = client_for(url), [{"role": "user", "content": "Count."}]

    def turns(self, count, size=10):
        for _ in range(count):
            answer = self.client.messages.create(model=MODEL, max_tokens=9, messages=self.messages).to_dict()
            call = answer["content"][0]
            assert call["input"] == {"n": len(self.messages)}
            self.messages += [
                {"role": "assistant", "content": [call]},
                {"role": "user", "content": [result(call, os.urandom(size).hex())]},
            ]


@pytest.fixture
def start(db):
    with ExitStack() as stack:

        def start():
            recorder = Recorder(db, Labels("test"))
            stack.callback(recorder.close)
            model = stack.enter_context(scripted_model(lambda body: [use("count", n=len(body["messages"]))]))
            mounts = Mounts.choose(model.url)
            return recorder, Agent(stack.enter_context(Server(recorded(mounts, recorder), mounts=mounts)).url)

        yield start


def store_one(db):
    run = Conversation().call("a", {}, "stored before").finish()
    store = Store(db)
    store.write([pack(run, None)])
    store.close()
    return run


def gaps(run):
    return [notice for notice in run.of_type(Notice) if notice.reason == "gap"]


def test_a_locked_database_loses_nothing(db, start, caplog):
    store_one(db)
    recorder, agent = start()
    lock = sqlite3.connect(db)
    lock.execute("BEGIN IMMEDIATE")

    agent.turns(20)
    assert not recorder.flush(30 if FULL_SIZE else 1)
    lock.rollback()

    assert recorder.flush(60)
    assert (tracer.load("last").turn_count, caplog.messages) == (20, [])


def test_a_full_disk_is_told_once_and_writing_resumes(db, start, caplog):
    earlier = store_one(db)
    recorder, agent = start()
    agent.turns(1)
    assert recorder.flush(60)
    connection = recorder._worker._saver._store.connection
    recorder.later(lambda _: connection.execute("PRAGMA max_page_count = 1").fetchall())

    for _ in range(3):
        agent.turns(2, size=50_000)
        assert not recorder.flush(0.3)
    recorder.later(lambda _: connection.execute("PRAGMA max_page_count = 1000000").fetchall())

    assert recorder.flush(60)
    assert ["disk is full" in message for message in caplog.messages] == [True]
    assert tracer.load("last").turn_count == 7
    assert list(tracer.load(earlier.id).steps) == list(earlier.steps)


def test_a_read_only_database_is_told_once_and_left_as_it_was(db, start, caplog):
    store_one(db)
    # File modes do not bind root. SQLite also takes a file with a later write version as read-only.
    data = bytearray(db.read_bytes())
    data[18] = 3
    db.write_bytes(data)
    recorder, agent = start()

    agent.turns(3)
    recorder.close()

    assert sum("readonly database" in message for message in caplog.messages) == 1
    assert db.read_bytes() == data


def test_what_a_corrupt_database_cannot_take_is_rescued_to_a_file(db, start, caplog):
    db.write_bytes(b"not a database " * 100)
    recorder, agent = start()

    agent.turns(3)
    recorder.close()

    assert db.read_bytes() == b"not a database " * 100
    assert sum("not a database" in message for message in caplog.messages) == 1
    (rescued,) = db.parent.glob("*rescued*.db")
    assert str(rescued) in caplog.messages[-1]
    assert tracer.load(db=rescued).turn_count == 3


def test_a_full_queue_drops_turns_and_marks_the_gap(start, caplog, monkeypatch):
    recorder, agent = start()
    agent.turns(2)
    with monkeypatch.context() as patch:
        patch.setattr(recorder_module, "QUEUE_BYTES", 0)
        agent.turns(3)
    agent.turns(2)
    recorder.close()

    (listed,) = tracer.open().runs()
    assert listed["turns"] == 4
    assert gaps(tracer.load("last"))
    assert ["queue was full" in message for message in caplog.messages] == [True]


def test_an_unreadable_request_is_told_once_and_marks_the_gap(db, caplog):
    recorder = Recorder(db, Labels("test"))
    recorder.submit(exchange({"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}, [use("a")]))
    for body in (b"{not json", b"[]", b'{"messages": [1]}', b"[" * 100_000):
        broken = exchange({}, [say("Hi")])
        broken.request_body = body
        recorder.submit(broken)
    recorder.close()

    assert len(caplog.messages) == len(gaps(tracer.load("last"))) == 1


def test_a_rule_that_raises_is_a_finding_and_recording_goes_on(start, monkeypatch):
    monkeypatch.setattr(rule_named("retry-loop"), "on_result", lambda self, result: 1 / 0)
    recorder, agent = start()
    agent.turns(3)
    recorder.close()

    run = tracer.load("last")
    assert run.turn_count == 3
    assert [finding.value for finding in run.findings if finding.rule == "rule-crash"] == ["retry-loop"]


def test_a_run_stops_running_when_its_recorders_lease_ends(db, start, monkeypatch):
    recorder, agent = start()
    agent.turns(1)
    assert recorder.flush(60)
    assert tracer.load("last").status == "running"

    monkeypatch.setattr(saver.Saver, "save", lambda self: None)  # as good as dead
    with sqlite3.connect(db) as connection:
        connection.execute("UPDATE run_rows SET held_until = held_until - ?", (saver.LEASE_SECONDS + 2,))

    run = tracer.load("last")
    assert run.status == "incomplete"
    assert "incomplete-run" in [finding.rule for finding in run.findings]


def test_a_run_deleted_while_open_stays_deleted_unless_it_goes_on(db, start):
    recorder, agent = start()
    for expected in (1, 2):
        agent.turns(1)
        assert recorder.flush(60)
        run = tracer.load("last")
        assert len(run.turns) == expected
        Store(db).delete([run.id])
    recorder.close()

    assert tracer.open().runs() == []


def test_a_long_pause_ends_no_run_and_crowding_ends_only_the_oldest(db, monkeypatch):
    monkeypatch.setattr(worker, "MOST_OPEN_BYTES", 0)
    monkeypatch.setattr(saver, "LEASE_SECONDS", 3600)
    recorder = Recorder(db, Labels("test"))
    talks = [[{"role": "user", "content": f"Question {number}"}] for number in range(9)]
    for messages in talks:
        recorder.submit(exchange({"messages": messages}, [say("Answer")]))
    recorder.later(lambda tracker: [setattr(live, "seen_at", live.seen_at - 86400) for live in tracker.runs])
    assert recorder.flush(60)
    for messages in talks:
        more = [{"role": "assistant", "content": "Answer"}, {"role": "user", "content": "More"}]
        recorder.submit(exchange({"messages": messages + more}, [say("Bye")]))
    recorder.close()

    assert sorted(run["turns"] for run in tracer.open().runs()) == [1, 1, *[2] * 8]


AGENT = """
import multiprocessing, sys, tracer
from tracer.demo.play import client_for

def ask(question):
    return client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": question}]).id

with tracer.record() as rec:
    client = rec.wrap(client_for(sys.argv[1]).with_options(default_headers={"connection": "close"}))
    ask("before")
    if sys.argv[2] == "fork":
        rec._recorder.flush()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(ask, "abc")
        ask("after")
"""


def test_the_runs_of_forked_workers_are_recorded():
    with scripted_model(lambda body: [say("Hello")]) as model:
        subprocess.run([sys.executable, "-c", AGENT, model.url, "fork"], check=True)
    assert sorted(run["name"] for run in tracer.open().runs()) == ["a", "after", "b", "before", "c"]


def test_ctrl_c_while_waiting_for_a_lock_saves_the_runs_beside_it(db):
    store_one(db)
    lock = sqlite3.connect(db)
    lock.execute("BEGIN IMMEDIATE")
    with scripted_model(lambda body: [say("Hello")]) as model:
        agent = subprocess.Popen([sys.executable, "-c", AGENT, model.url, "plain"], stderr=subprocess.PIPE, text=True)
        assert "is locked" in agent.stderr.readline()
        agent.send_signal(signal.SIGINT)
        agent.communicate()

    (rescued,) = db.parent.glob("*rescued*.db")
    assert (agent.returncode, tracer.load(db=rescued).name) == (0, "before")
