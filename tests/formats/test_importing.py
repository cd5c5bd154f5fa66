import json
import sqlite3

import pytest

from tests.formats import samples
from tests.formats.samples import Session, lines, session, text_of, tool_result, tool_use
from tests.support import cli
from tracer.api import importing
from tracer.api.database import Database
from tracer.formats import read_runs, slices, trace
from tracer.rules import Settings
from tracer.store import Store


@pytest.fixture
def take(tmp_path, db):
    def take(text, name="log.jsonl"):
        (tmp_path / name).write_text(str(text))
        report = importing.import_files([tmp_path / name], db, Settings())
        assert report.problems == []
        return [run.state for run in report.runs]

    return take


def assert_stored_as_read(db, path):
    (read,) = read_runs(path)
    stored = Database(db).load(read.id)
    assert (list(stored.steps), list(stored.messages)) == (list(read.steps), list(read.messages))
    assert stored.model_dump() == read.model_dump()


def long_session(calls):
    rows = Session().user("Go.")
    for number in range(calls):
        rows.call(f"c{number}", "Read", {"line": number}, f"Text of line {number}.")
    return rows.answer("Done.")


@pytest.mark.parametrize("kind", samples.DOCUMENTS)
def test_importing_twice_adds_nothing(kind, take, db):
    text = text_of(kind)
    assert take(text) + take(text) + take(text, "copy") == ["new", "known", "known"]
    assert [finding.value for finding in Database(db).load().findings if finding.rule == "invented-id"] == ["ORD-48218"]


def test_equal_conversations_in_one_file_and_different_ones_under_one_name_stay_apart(take, db):
    assert take(text_of("chat") * 2) == ["new", "new"]
    assert take(text_of("chat") * 3).count("new") == 1
    assert take(text_of("chat").replace("brief", "kind")) == ["new"]
    assert len(Database(db).runs()) == 4


def test_a_different_run_with_the_same_id_replaces_nothing(take, db):
    for text in (text_of("trace"), text_of("claude-code")):
        other = text.replace("Please refund", "Kindly refund")
        assert take(text) + take(other) + take(other) + take(text) == ["new", "new", "known", "known"]
    assert len(Database(db).runs()) == 4


def test_a_transcript_that_grows_row_by_row_ends_as_if_imported_whole(take, tmp_path, db):
    rows = session().user("And the others?").answer("I will look.", "m")
    rows.answer(tool_use("a", "Read", {}), "m").user([tool_result("a", "one")])
    rows.answer(tool_use("b", "Grep", {}), "m", output_tokens=70).user([tool_result("b", "two")])
    rows.answer({"type": "thinking", "thinking": "Hm."}, "n").answer("Done.", "n", output_tokens=9)
    for count in range(2, len(rows.rows) + 1):
        take(lines(rows.rows[:count]))
        assert_stored_as_read(db, tmp_path / "log.jsonl")
    assert take(lines(rows.rows[:4])) == ["known"]
    assert len(Database(db).runs()) == 1


def test_growth_writes_only_the_end_and_keeps_dismissals(take, db, monkeypatch):
    rows = session().user("Try again.")
    for number in range(4):
        rows.call(f"r{number}", "refund", {}, "Error: the gateway is down.")
    take(rows.answer("It is down."))
    run = Database(db).load()
    Database(db).store.dismiss(run.id, run.findings[0].key)
    written, write = [], slices.write
    monkeypatch.setattr(slices, "write", lambda into, batch: (written.extend(batch.steps), write(into, batch)))
    assert take(rows.user("Thanks.").answer("You are welcome.")) == ["grown"]
    assert len(written) == 3
    assert Database(db).load().findings[0].dismissed


def test_a_long_run_lets_other_writers_in_and_is_completed_after_an_interruption(take, tmp_path, db, monkeypatch):
    monkeypatch.setattr(slices, "STEPS_AT_ONCE", 20)
    (tmp_path / "log.jsonl").write_text(str(long_session(40)))

    def interrupt(_done):
        with sqlite3.connect(db, timeout=0) as other:
            other.execute("BEGIN IMMEDIATE")
            if other.execute("SELECT total(step_count) FROM run_rows").fetchone()[0] > 50:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        importing.import_files([tmp_path / "log.jsonl"], db, Settings(), interrupt)
    half = Database(db).load()
    assert (half.status, half.turn_count) == ("incomplete", len(half.turns))
    assert samples.load(tmp_path, b"".join(trace.write([half])))
    assert take(long_session(40)) == ["grown"]
    assert_stored_as_read(db, tmp_path / "log.jsonl")


@pytest.mark.parametrize("meddling", ["removes it", "puts another in its place"])
def test_a_long_run_is_stored_whole_whatever_another_program_does_meanwhile(meddling, take, tmp_path, db, monkeypatch):
    monkeypatch.setattr(slices, "STEPS_AT_ONCE", 20)
    (path := tmp_path / "long.jsonl").write_text(str(long_session(40)))
    chances = iter([False, False, True])

    def meddle(_done):
        if (runs := Store(db).runs()) and next(chances, False):
            Store(db).delete([runs[0]["id"]])
            if meddling != "removes it":
                take(session())

    (imported,) = importing.import_files([path], db, Settings(), meddle).runs
    assert list(Database(db).load(imported.id).steps) == list(next(read_runs(path)).steps)
    assert len(Database(db).runs()) == (1 if meddling == "removes it" else 2)


def test_a_run_that_was_stored_with_all_its_steps_but_not_its_end_is_completed(take, db):
    take(text_of("chat"))
    with sqlite3.connect(db) as connection:
        connection.execute("UPDATE run_rows SET status = 'incomplete'")
    assert (take(text_of("chat")), Database(db).load().status) == (["grown"], "complete")


def test_a_conversation_keeps_its_id_so_that_later_versions_know_it(tmp_path):
    messages = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    assert samples.load(tmp_path, json.dumps(messages))[0].id == "affe493fae6a"


def test_a_key_in_an_answers_own_fields_is_masked(tmp_path):
    key = "sk-ant-api03-" + "a1B2" * 10
    (run,) = samples.load(tmp_path, str(Session().user("Go.").answer("Done.", key, requestId=key)))
    assert {run.turns[0].response_id[:8], run.turns[0].request_id[:8]} == {"[secret:"}


def test_bad_files_and_lines_do_not_stop_the_rest(tmp_path, db):
    folder = tmp_path / "logs"
    folder.mkdir()
    (folder / "a.json").write_text('{"messages": [')
    (folder / "b.jsonl").write_text(text_of("chat") + "{oops\n" + '[{"role": 1}]\n' + text_of("anthropic"))
    (folder / "notes.txt").write_text("Nothing to import.")
    done = cli("import", folder, tmp_path / "missing", "--json")
    assert (done.returncode, len(json.loads(done.stdout)), len(Database(db).runs())) == (2, 2, 2)
    for words in ("a.json: line 1", "b.jsonl: line 2 is not JSON", "b.jsonl: line 3", "no such file", "notes.txt"):
        assert words in done.stderr


def test_processes_share_one_large_file(tmp_path, db):
    padding = "word " * 12_000
    conversations = [[{"role": "user", "content": f"{n % 20} {padding}"}] for n in range(40)]
    (tmp_path / "many.jsonl").write_text(lines(conversations))
    assert cli("import", tmp_path / "many.jsonl", "--no-check").stderr == "Imported 40 new runs.\n"
    assert {row["id"] for row in Database(db).runs()} == {run.id for run in read_runs(tmp_path / "many.jsonl")}
