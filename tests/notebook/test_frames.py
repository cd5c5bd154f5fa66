from datetime import date

import pandas as pd
import pytest

import tracer
from benchmarks.synthetic import synthetic_database
from tests.notebook.support import INVENTED_ID, hostile_run, save
from tests.support import Conversation
from tracer.demo.scripted import use
from tracer.model import Decision
from tracer.notebook.frames import VIEWS
from tracer.store.lazy import StoredSteps


@pytest.fixture
def database(db):
    talk = Conversation().call("read_a", {"n": 1}, "fine").call("read_b", {}, "Error: no such thing, try read_a")
    talk.turn(block := use("read_c")).tracker.decide(Decision(call=block["id"], verdict="deny", rule="limit"))
    run = talk.finish(None)
    run.name, run.tags = "mine", {"team": "a"}
    save(db, run, tracer.load(INVENTED_ID))
    return tracer.open()


def test_calls_are_typed_and_unknown_is_not_false(database):
    calls = database.load("mine").frame("calls")
    assert calls.name.tolist() == ["read_a", "read_b", "read_c"]
    assert calls.failed.tolist() == [False, True, pd.NA]
    assert calls.arguments[0] == '{"n":1}'
    kinds = calls.dtypes.astype(str)
    assert kinds[["turn", "failed", "duration_ms", "started_at"]].tolist() == [
        "Int64",
        "boolean",
        "Float64",
        "datetime64[ms, UTC]",
    ]


@pytest.mark.parametrize("view", VIEWS)
def test_a_file_gives_the_same_frame_as_the_database_and_an_empty_one_the_same_types(database, view, tmp_path):
    stored = database.frame(view, name="demo-invented-id")
    pd.testing.assert_frame_equal(tracer.load(INVENTED_ID).frame(view), stored)
    assert tracer.open(tmp_path / "none.db").frame(view).dtypes.equals(database.frame(view).dtypes)
    assert len(database.frame(view)) > 0


def test_frames_agree_with_the_run_without_reading_its_steps(database, monkeypatch):
    run = tracer.load(INVENTED_ID)
    monkeypatch.delattr(StoredSteps, "_step")
    turns = database.load("demo-invented-id").frame("turns")
    assert turns.input_tokens.sum() == run.usage.input_tokens
    assert turns.started_at[0].timestamp() == pytest.approx(run.turns[0].at, abs=0.002)
    assert len(database.frame("calls")) == 6
    assert database.frame("runs", tags={"team": "a"}).tags.tolist() == [{"team": "a"}]
    assert database.frame("decisions")[["tool", "verdict"]].values.tolist() == [["read_c", "deny"]]
    assert database.frame("findings").query("rule == 'invented-id'").calls.tolist() == [[run.calls[-1].id]]


@pytest.mark.parametrize("read", [*VIEWS, "stats"])
def test_views_take_work_in_proportion_to_the_runs(tmp_path, read):
    def instructions(runs):
        synthetic_database(tmp_path / f"{runs}.db", runs, 5, distinct=1)
        database, ticks = tracer.open(tmp_path / f"{runs}.db"), [1]
        database.runs()
        database.store.connection.set_progress_handler(lambda: ticks.append(1), 10)
        database.stats().as_json() if read == "stats" else database.frame(read)
        return len(ticks)

    assert instructions(200) < 12 * instructions(20)


def test_runs_are_chosen_by_date_however_it_is_given(database):
    for moment in ("2001-01-01", date(2001, 1, 1), pd.Timestamp("2001-01-01", tz="UTC"), 978_307_200):
        assert (len(database.frame("runs", since=moment)), len(database.frame("calls", before=moment))) == (2, 0)
    with pytest.raises(tracer.TracerError, match="takes a date"):
        database.stats(since="lately")


def test_awkward_text_survives():
    assert len(tracer.Run.of(hostile_run()).frame("calls")) == 4


def test_an_unknown_frame_names_the_real_ones(database):
    with pytest.raises(tracer.TracerError, match="runs, turns, calls"):
        database.frame("run_rows")


def test_sql_takes_parameters(database):
    found = database.sql("SELECT name, count(*) AS n FROM calls WHERE run = ? AND failed GROUP BY 1", ["mine"])
    assert found.values.tolist() == [["read_b", 1]]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM run_rows",
        "DROP VIEW calls",
        "WITH x AS (SELECT 1) UPDATE run_rows SET name = 'x'",
        "SELECT 1; DELETE FROM run_rows",
        "PRAGMA user_version = 99",
        "ATTACH '{other}' AS other",
        "VACUUM INTO '{other}'",
    ],
)
def test_sql_cannot_change_anything(database, statement, tmp_path):
    before, other = database.store.connection.serialize(), tmp_path / "other.db"
    database.sql("PRAGMA query_only = OFF")
    with pytest.raises(tracer.TracerError, match="can only read"):
        database.sql(statement.format(other=other))
    assert database.store.connection.serialize() == before
    assert not other.exists()


def test_sql_on_a_missing_database_finds_nothing_and_creates_nothing(db):
    assert tracer.open().sql("SELECT * FROM runs").empty
    assert not db.exists()
