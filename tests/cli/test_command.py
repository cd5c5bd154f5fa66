import json
import re
import runpy
import subprocess
import sys

import pytest

import tracer
from tests.support import ROOT, Conversation, cli
from tracer.demo.scenarios import SCENARIOS
from tracer.formats import trace

SAMPLE = ROOT / "sample_traces" / "invented-id.trace.jsonl"
HEAVY = {"anthropic", "openai", "textual", "pandas", "pydantic", "sqlite_utils", "httpx2", "genai_prices", "pyarrow"}


@pytest.mark.parametrize("arguments", [["--help"], ["ls"]])
def test_help_and_ls_import_nothing_heavy(db, arguments):
    assert cli("import", SAMPLE).returncode == 0
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tracer", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "click" in imported, imported & HEAVY) == (0, True, set())


def test_the_demo_prints_its_findings_and_does_not_pile_up():
    assert cli("import", SAMPLE).returncode == 0
    for _ in range(2):
        done = cli("demo")
        assert done.returncode == 0
        assert all(f"[{rule}]" in done.stdout for rule in ("invented-id", "retry-loop", "context-flood"))
    names = [run["name"] for run in tracer.open().runs(source="demo")]
    assert sorted(names) == sorted(scenario.name for scenario in SCENARIOS)
    assert len(tracer.open().runs()) == len(names) + 1
    assert tracer.load("demo-clean").findings == []


def test_show_prints_the_run_a_step_a_request_and_the_ledger(db):
    assert re.search(r"● +8 +→ issue_refund.*error\[invented-id\]", cli("show", SAMPLE).stdout, re.DOTALL)
    assert "The id of the order to refund" in cli("show", SAMPLE, "--step", 8).stdout
    assert len(json.loads(cli("show", SAMPLE, "--request", 3).stdout)["messages"]) == 5
    assert len(json.loads(cli("show", SAMPLE, "--ledger", "--json").stdout)["turns"]) == 3
    assert json.loads(cli("show", SAMPLE, "--json").stdout)["findings"][0]["value"] == "ORD-48213"
    assert [cli("show", SAMPLE, *bad).returncode for bad in (["--step", 99], ["--request", 9])] == [2, 2]
    assert not db.exists()


def test_trace_text_never_reaches_the_terminal_as_a_control(tmp_path):
    evil = "\x1b]0;x\x07\x9b2J\u202e\ud83d"
    talk = Conversation(evil, model=evil).call(evil, {evil: evil, "user_id": f"u-123{evil}"}, evil)
    run = talk.finish(evil)
    run.name, run.tags = evil, {evil: evil}
    (tmp_path / "evil.jsonl").write_bytes(b"".join(trace.write([run])))
    assert cli("import", tmp_path / "evil.jsonl").returncode == 0

    for command in ("ls", "show", "show --step 3", "show --step 4", "show --json", "show --ledger", "check", "stats"):
        done = cli(*command.split())
        assert done.stdout
        assert not re.search("[\x1b\x07\x9b\u202e]|Traceback", done.stdout + done.stderr), command


def test_the_command_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "commands.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["page"](), "run: python docs/commands.py"


def test_links_between_the_docs_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if target.is_file() and anchor else []
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_python_page_opens_with_code_that_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL)[1], {})
    assert "ORD-48213" in capsys.readouterr().out
