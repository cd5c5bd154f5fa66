"""Runs long enough to be checked and written while they are being built. Forking needs a process without threads."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.formats.samples import Session, lines, load, tool_result, tool_use
from tests.formats.test_importing import assert_stored_as_read
from tracer.api.database import Database
from tracer.formats import read_runs
from tracer.formats.source import TURNS_AT_ONCE
from tracer.parallel import cores
from tracer.rules import Settings, check

needs_a_second_core = pytest.mark.skipif(cores() < 2 or sys.platform == "win32", reason="nothing would be forked")
TURNS = 2 * TURNS_AT_ONCE + 50
COMMAND = """
import os, sys
from tracer.cli import main
os.register_at_fork(after_in_parent=lambda: print("forked", file=sys.stderr), after_in_child=lambda: {in_child})
main()
"""


def tracer(*arguments, in_child="None"):
    command = [sys.executable, "-c", COMMAND.format(in_child=in_child), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def transcript(tmp_path):
    """With an invented ID late on, and a first call that is answered only at the end."""
    rows = Session().user("Go through the orders.").answer(tool_use("slow", "export", {}))
    for number in range(TURNS):
        order = "ORD-50041X" if number == TURNS - 9 else f"ORD-{50000 + number}"
        rows.call(f"list{number}", "list_orders", {"page": number}, f"next: ORD-{50000 + number}")
        if number % 100 == 41:
            rows.call(f"get{number}", "get_order", {"order_id": order}, f"Order {number} is shipped.")
    (path := tmp_path / "long.jsonl").write_text(str(rows.user([tool_result("slow", "Exported.")]).answer("Done.")))
    return path


@needs_a_second_core
@pytest.mark.parametrize("in_child", ["None", "os._exit(1)"], ids=["the writer works", "the writer dies"])
def test_a_run_written_ahead_is_stored_whole_with_its_findings(transcript, db, in_child):
    done = tracer("import", transcript, in_child=in_child)
    assert (done.returncode, "forked" in done.stderr, "Imported 1 new run." in done.stderr) == (0, True, True)
    assert_stored_as_read(db, transcript)
    (read,) = read_runs(transcript)
    findings = Database(db).store.load(read.id).findings
    assert findings == check(read, Settings())
    assert [finding.value for finding in findings if finding.rule == "invented-id"] == ["ORD-50041X"]
    assert "1 already there" in tracer("import", transcript).stderr


MEETING = """
import itertools, os, sys, time
from tracer.cli import main
from tracer.formats import slices
slices.STEPS_AT_ONCE, pack, parent, packed = 40, slices.pack, os.getpid(), itertools.count()
def pack_oddly(*arguments, **options):
    is_writer, number = os.getpid() != parent, next(packed)
    {oddity}
    return pack(*arguments, **options)
slices.pack = pack_oddly
main()
"""


@needs_a_second_core
@pytest.mark.parametrize(
    "oddity",
    ["time.sleep(0.05 * is_writer)", "time.sleep(0.01 * (not is_writer))", "is_writer and number > 2 and os._exit(1)"],
    ids=["the writer is slow", "the importer is slow", "the writer dies half-way"],
)
def test_a_run_is_stored_whole_and_called_new_wherever_its_two_writers_meet(transcript, db, oddity):
    command = [sys.executable, "-c", MEETING.format(oddity=oddity), "import", transcript]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Imported 1 new run." in done.stderr) == (0, True)
    assert_stored_as_read(db, transcript)


@needs_a_second_core
def test_a_run_that_turns_out_unreadable_is_kept_in_part_and_completed_once_mended(transcript, db):
    whole, broken = transcript.read_text(), Session().answer("Bye.", "last", output_tokens=-1).rows[0]
    transcript.write_text(whole + json.dumps(broken | {"uuid": "last"}) + "\n")
    done = tracer("import", transcript)
    assert (done.returncode, "output_tokens" in done.stderr) == (2, True)
    assert [(run["status"], run["turns"] >= TURNS_AT_ONCE) for run in Database(db).runs()] == [("incomplete", True)]
    transcript.write_text(whole)
    assert "1 had grown" in tracer("import", transcript).stderr
    assert_stored_as_read(db, transcript)


def with_line(text, number, line):
    parts = text.split("\n")
    return "\n".join([*parts[: number - 1], line, *parts[number - 1 :]])


def pad(transcript, megabytes):
    """So that the file repays another process."""
    filler = json.dumps({"type": "file-history-snapshot", "snapshot": "x" * 2**19})
    transcript.write_text(with_line(transcript.read_text(), 2, "\n".join([filler] * 2 * megabytes)))


@needs_a_second_core
@pytest.mark.parametrize("in_child", ["None", "os._exit(1)"], ids=["the reader works", "the reader dies"])
def test_a_transcript_read_ahead_is_stored_whole_and_its_bad_lines_are_named(transcript, db, in_child):
    pad(transcript, 5)
    whole = transcript.read_text()
    transcript.write_text(with_line(whole, 901, "{broken") + '{"type": "us')
    done = tracer("import", transcript, in_child=in_child)
    assert (done.returncode, "line 901 is not JSON" in done.stderr, "half-written" in done.stderr) == (2, True, True)
    transcript.write_text(whole)
    assert_stored_as_read(db, transcript)
    assert {path.name.partition("-")[0] for path in db.parent.glob("*")} - {transcript.name} == {db.name}


@needs_a_second_core
def test_what_stops_the_reading_ahead_is_reported_with_its_line(transcript):
    pad(transcript, 5)
    transcript.write_text(with_line(transcript.read_text(), 901, "[" * 200 + "]" * 200))
    done = tracer("import", transcript)
    assert (done.returncode, "line 901: values are nested more than 100 deep" in done.stderr) == (2, True)


def test_a_transcript_built_while_it_is_read_is_the_one_built_afterwards(transcript):
    """A gzip file is read to its end first. Here the session's id and title come last, and an answer comes again."""
    rows = list(map(json.loads, transcript.read_text().splitlines()))
    again = [rows[3] | {"uuid": "again", "parentUuid": rows[-1]["uuid"], "sessionId": "s-2"}]
    agent = Session("s-2", isSidechain=True, agentId="a1").user("Look around.").answer("Nothing here.").rows
    agent = [row | {"uuid": f"a{number}", "parentUuid": None} for number, row in enumerate(agent)]
    transcript.write_text(lines([*rows, *again, *agent, {"type": "custom-title", "customTitle": "Orders"}]))
    (zipped := transcript.with_suffix(".gz")).write_bytes(gzip.compress(transcript.read_bytes()))
    grown = []
    (main, child), expected = read_runs(transcript, on_growth=lambda run: grown.append(run.name)), read_runs(zipped)
    assert (grown[0], main.name, main.tags["session"]) == ("Go through the orders.", "Orders", "s-2")
    assert (main.turn_count, child.parent) == (sum(row["type"] == "assistant" for row in rows), main.id)
    for run, other in zip((main, child), expected, strict=True):
        assert (run.model_dump(), list(run.steps), run.messages) == (
            other.model_dump(),
            list(other.steps),
            other.messages,
        )


def test_checking_while_building_finds_what_checking_afterwards_does(transcript):
    (read,) = read_runs(transcript)
    expected = check(read, Settings())
    assert Database().load(transcript).findings == expected
    printed = json.loads(tracer("check", "--json", transcript).stdout)
    assert [(each["rule"], each["message"]) for each in printed] == [(each.rule, each.message) for each in expected]


@needs_a_second_core
def test_two_processes_that_share_the_rules_find_what_one_does(transcript):
    alone = tracer("check", "--json", transcript)
    pad(transcript, 9)
    shared = tracer("check", "--json", transcript)
    assert ("forked" in alone.stderr, "forked" in shared.stderr, shared.stdout) == (False, True, alone.stdout)
    assert {"invented-id", "broken-pairing"} <= {finding["rule"] for finding in json.loads(shared.stdout)}


def test_an_answer_with_hundreds_of_rows_is_one_turn_wherever_the_reading_pauses(tmp_path):
    rows = Session().user("<task>Go.</task>")
    for number in range(TURNS_AT_ONCE):
        rows.call(f"c{number}", "Read", {"line": number}, "Text.")
    for number in range(600):
        rows.answer(tool_use(f"w{number}", "Read", {"line": number}), "wide").user([tool_result(f"w{number}", "Text.")])
    (run,) = load(tmp_path, str(rows.user("Now stop.").answer("Done.")))
    assert (run.turn_count, run.turns[-2].call_count, run.name) == (TURNS_AT_ONCE + 2, 600, "Now stop.")
    assert run.usage.output_tokens == 5 * run.turn_count


@needs_a_second_core
@pytest.mark.parametrize("in_child", ["None", "os._exit(1)"], ids=["the checker works", "the checker dies"])
def test_many_sub_agents_each_get_their_own_findings(tmp_path, db, in_child):
    rows = Session().user("Delegate.").answer("Done.").rows
    for number in range(100):
        agent = Session(isSidechain=True, agentId=f"a{number}").user(f"Refund ORD-{70100 + number}1.")
        order = f"ORD-{70100 + number}{1 + number % 2}"
        rows += agent.call(f"c{number}", "refund", {"order_id": order}, "Refund queued.").answer("Queued.").rows
    (path := tmp_path / "family.jsonl").write_text(lines(rows))
    done = tracer("import", path, in_child=in_child)
    assert ("forked" in done.stderr, "Found 50 faults in 50 runs" in done.stderr) == (True, True)
    store = Database(db).store
    for run in read_runs(path):
        assert store.load(run.id).findings == check(run, Settings())
