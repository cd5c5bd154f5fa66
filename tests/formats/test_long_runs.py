"""Runs long enough to be checked and written while they are being built. Forking needs a process without threads."""

import json
import subprocess
import sys

import pytest

from tests.formats.samples import Session, tool_result, tool_use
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


def test_checking_while_building_finds_what_checking_afterwards_does(transcript):
    (read,) = read_runs(transcript)
    expected = check(read, Settings())
    assert Database().load(transcript).findings == expected
    printed = json.loads(tracer("check", "--json", transcript).stdout)
    assert [(each["rule"], each["message"]) for each in printed] == [(each.rule, each.message) for each in expected]


@needs_a_second_core
def test_two_processes_that_share_the_rules_find_what_one_does(transcript):
    alone = tracer("check", "--json", transcript)
    with transcript.open("a") as file:
        file.write(json.dumps({"type": "file-history-snapshot", "snapshot": "x" * 2**23}) + "\n")
    shared = tracer("check", "--json", transcript)
    assert ("forked" in alone.stderr, "forked" in shared.stderr, shared.stdout) == (False, True, alone.stdout)
    assert {"invented-id", "broken-pairing"} <= {finding["rule"] for finding in json.loads(shared.stdout)}
