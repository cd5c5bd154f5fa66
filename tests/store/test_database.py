import json
import os
import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tracer
from tests.support import Conversation, cli
from tracer.model import Decision
from tracer.rules import Settings
from tracer.store import Store
from tracer.store.schema import VERSION
from tracer.store.writer import pack


def save(db, run, *, key=None, **header):
    for name, value in header.items():
        setattr(run, name, value)
    store = Store(db)
    store.write([pack(run, key or Settings.find().key)])
    store.close()
    return run


def invented():
    return (
        Conversation().call("list_orders", {}, '{"order_id": "A-10021"}').call("cancel", {"order_id": "A-10012"}, "ok")
    )


def listed(*options):
    return json.loads(cli("ls", "--json", *options).stdout)


def test_views_answer_plain_sql(db):
    talk = invented()
    call = talk.messages[-2]["content"][0]["id"]
    talk.tracker.decide(Decision(call=call, verdict="deny", rule="limit", reason="too much"))
    run = save(db, talk.finish(), name="orders")
    sql = sqlite3.connect(db).execute

    assert sql("SELECT id, name, status, turns, calls FROM runs").fetchall() == [(run.id, "orders", "complete", 3, 2)]
    assert sql("SELECT sum(input_tokens) FROM turns").fetchone() == (run.usage.input_tokens,)
    assert sql("SELECT name, arguments ->> 'order_id' FROM calls WHERE turn = 2").fetchall() == [("cancel", "A-10012")]
    assert sql("SELECT call, verdict, rule, reason FROM decisions").fetchall() == [(call, "deny", "limit", "too much")]
    assert sql("SELECT run, value FROM findings WHERE rule = 'invented-id'").fetchall() == [("orders", "A-10012")]


def test_a_run_is_found_by_id_prefix_name_or_last(db):
    old = save(db, Conversation().finish(), name="same", id="abc111")
    new = save(db, Conversation().finish(), name="same", id="abc222")
    save(db, Conversation().finish(), name="child", id="def333", parent=new.id)

    assert [tracer.load(each).id for each in ("abc111", "abc1", "same", "last")] == [old.id, old.id, new.id, new.id]
    with pytest.raises(tracer.TracerError, match="several run ids"):
        tracer.load("abc")
    with pytest.raises(tracer.TracerError, match="no run's id or name"):
        tracer.load("nothing")


def test_findings_from_other_rules_are_redone_and_keep_their_dismissal(db):
    run = invented().finish()
    key = next(finding.key for finding in run.findings if finding.rule == "invented-id")
    run.findings = []
    save(db, run, key="older rules")
    Store(db).dismiss(run.id, key)

    assert [finding.dismissed for finding in tracer.load(run.id).findings if finding.key == key] == [True]
    assert Store(db).stale(Settings.find().key) == []
    assert listed("--rule", "invented-id") == []


def test_ls_filters_and_shows_the_unknown_as_null(db):
    save(db, invented().finish(), name="faulty", tags={"env": "prod"}, started_at=time.time())
    save(db, Conversation(model="nobody-knows-me").finish(), name="old", started_at=time.time() - 86400)
    save(db, Conversation().call("a", {}, "x").turn(stop_reason="max_tokens").finish(None), name="cut", started_at=1.0)

    for options, names in {
        ("--since", "2h"): ["faulty"],
        ("--tag", "env=prod"): ["faulty"],
        ("--tag", "env=dev"): [],
        ("--rule", "invented-id"): ["faulty"],
        ("--status", "incomplete"): ["cut"],
    }.items():
        assert [run["name"] for run in listed(*options)] == names
    assert [run["cost_usd"] is None for run in listed()] == [False, True, False]
    assert "unknown" in cli("ls").stdout
    assert cli("ls", "--since", "soon").returncode == 2


def test_ls_on_a_missing_database_creates_nothing(db):
    assert listed() == []
    assert not db.exists()


def test_rm_removes_the_content_and_spares_what_is_shared(db):
    system = "shared " * 500
    kept = save(db, Conversation(system=system).call("a", {}, "kept " * 100).finish())
    talk = Conversation("my secret plan", system=system).call(
        "a", {"x": "a private argument"}, os.urandom(400_000).hex()
    )
    doomed = save(db, talk.finish())
    save(db, Conversation("the secret child").finish(), parent=doomed.id)
    assert cli("search", "secret").returncode == 0
    reader = Store(db)  # an open TUI must not keep the content alive
    size = db.stat().st_size

    assert cli("rm", doomed.id).returncode == 0

    left = b"".join(file.read_bytes() for file in db.parent.glob("tracer.db*"))
    assert b"secret" not in left
    assert b"private" not in left
    assert db.stat().st_size < size - 300_000
    assert [run["id"] for run in reader.runs()] == [kept.id]
    assert list(tracer.load(kept.id).steps) == list(kept.steps)


def test_rm_of_one_unknown_run_deletes_none(db):
    run = save(db, Conversation().finish())
    assert cli("rm", run.id, "nothing").returncode == 2
    assert len(listed()) == 1


def test_prune_needs_a_choice_and_takes_only_that(db):
    for days in (1, 10, 20, 30):
        moment = time.time() - days * 86400
        save(db, Conversation().finish(), name=f"{days} days", started_at=moment, ended_at=moment)

    assert cli("prune").returncode == 2
    assert "30 days" in cli("prune", "--older-than", "25d", "--dry-run").stdout
    assert len(listed()) == 4
    cli("prune", "--older-than", "25d")
    cli("prune", "--keep", "2")
    assert [run["name"] for run in listed()] == ["1 days", "10 days"]


def test_only_the_owner_can_read_the_default_database(monkeypatch, tmp_path):
    monkeypatch.delenv("TRACER_DB")
    monkeypatch.setenv("HOME", str(tmp_path))
    database = tracer.Database(create=True)
    database.store.write([pack(Conversation().finish(), None)])

    assert database.path.is_relative_to(tmp_path)
    assert {stat.S_IMODE(file.stat().st_mode) for file in database.path.parent.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(f"PRAGMA user_version = {VERSION + 1}", "Upgrade tracer"), ("PRAGMA application_id = 0", "another program")],
)
def test_a_newer_or_foreign_database_is_refused_untouched(db, damage, cause):
    save(db, Conversation().finish())
    connection = sqlite3.connect(db)
    connection.execute(damage)
    connection.close()
    before = db.read_bytes()

    done = cli("ls")

    assert (done.returncode, cause in done.stderr) == (2, True)
    assert db.read_bytes() == before


def test_a_damaged_database_is_named_as_the_cause(db):
    for _ in range(30):
        save(db, invented().finish())
    data = db.read_bytes()
    db.write_bytes(data[:30_000] + b"\xff" * (len(data) - 30_000))

    done = cli("show", "last")

    assert (done.returncode, "malformed" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_many_can_create_one_database_at_once(db):
    runs = [Conversation().finish() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda run: save(db, run), runs))
    assert Store(db).count() == 8
