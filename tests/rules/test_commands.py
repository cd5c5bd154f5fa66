"""tracer check, dismiss and rules."""

import json
import os
import re

import pytest
from click.testing import CliRunner

from tests.support import ROOT, SHARED, Conversation, cli, needs_shared
from tests.support.rules import bulk, tool
from tracer.cli import tracer
from tracer.demo.scripted import say
from tracer.rules.registry import built_in_rules
from tracer.store import Store
from tracer.store.writer import pack

SAMPLES = ROOT / "sample_traces"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments):
    return CliRunner().invoke(tracer, list(map(str, arguments)), catch_exceptions=False)


def found(*arguments):
    return json.loads(invoke("check", "--json", *arguments).stdout)


def stored(db, name, size=30_000, parent=None, **params):
    run = Conversation(**params).call("dump", {}, bulk(size)).finish()
    run.name, run.parent = name, parent
    store = Store(db)
    store.write([pack(run, None)])
    store.close()
    return run


def conversation_file(path, *talks, name="talk"):
    lines = [json.dumps({"name": name, **talk.params, "messages": talk.turn(say("Done.")).messages}) for talk in talks]
    path.write_text("\n".join(lines))
    return path


def test_the_text_gives_run_turn_evidence_and_fix():
    outcome = invoke("check", SAMPLES / "context-flood.trace.jsonl")
    assert outcome.exit_code == 1
    assert re.search(
        r"demo-context-flood, turn 1: warning\[context-flood\].*\n.*tokens.*\n  \| step \d", outcome.stdout
    )
    assert "  fix: " in outcome.stdout and "1 warning" in outcome.stderr


def test_the_clean_sample_has_no_findings():
    outcome = invoke("check", SAMPLES / "clean.trace.jsonl")
    assert (outcome.exit_code, outcome.stdout) == (0, "")


def test_every_run_of_a_file_is_checked_and_nothing_is_stored(tmp_path, db):
    talks = [Conversation().call("dump", {}, bulk(30_000, seed)) for seed in "ab"]
    first, second = found(conversation_file(tmp_path / "two.jsonl", *talks))
    assert set(first) >= {"run", "run_id", "rule", "severity", "turn", "calls", "value", "message", "fix"}
    assert (first["run"], first["calls"]) == ("talk", [talks[0].messages[1]["content"][0]["id"]])
    assert first["run_id"] != second["run_id"] and not db.exists()


def test_notes_do_not_fail_and_a_shared_one_is_printed_once(tmp_path):
    talks = [Conversation(question, tools=[tool("get", "")]) for question in "ab"]
    path = conversation_file(tmp_path / "two.jsonl", *talks)
    outcome = invoke("check", path)
    assert outcome.exit_code == 0 and outcome.stdout.count("note[") == 1 and "1 other run" in outcome.stdout
    assert (len(found(path)), found(path, "--no-notes")) == (2, [])


def test_trace_text_cannot_drive_the_terminal(tmp_path):
    talk = Conversation().call("dump\x9b2J", {"a": "\u202e"}, bulk(30_000))
    text = invoke("check", conversation_file(tmp_path / "a.json", talk, name="\x07\ud83d")).stdout
    assert "context-flood" in text and text.isascii() and "\x07" not in text


def test_the_whole_database_follows_the_settings(db, tmp_path):
    stored(db, "big"), stored(db, "small", 500)
    assert [each["run"] for each in found()] == ["big"]
    (tmp_path / "pyproject.toml").write_text("[tool.tracer.rules.context-flood]\nresult_tokens = 100")
    assert [each["run"] for each in found()] == ["big", "small"]
    assert found("--rule", "cache-break") == []


def test_a_stored_run_includes_its_sub_agents_once(db):
    stored(db, "child", parent=stored(db, "parent", 10).id)
    assert [each["run"] for each in found("parent")] == [each["run"] for each in found("parent", "child")] == ["child"]


def test_tools_are_compared_with_the_run_before(db, tmp_path):
    versions = [[tool("dump", description)] for description in ("Lists all rows.", "Drops all rows.")]
    first, second = (stored(db, "agent", 10, tools=tools) for tools in versions)
    (finding,) = found("--rule", "tool-drift")
    assert finding["run_id"] == second.id and first.id in finding["message"]
    files = [conversation_file(tmp_path / f"{n}.json", Conversation(tools=tools)) for n, tools in enumerate(versions)]
    assert [each["value"] for each in found(*files, "--rule", "tool-drift")] == ["dump"]


def test_a_dismissal_lasts_through_new_settings_until_it_is_undone(db, tmp_path):
    stored(db, "big")
    assert invoke("dismiss", "big", 1).exit_code == invoke("check").exit_code == 0
    (tmp_path / "pyproject.toml").write_text('[tool.tracer]\nignore = ["tool-drift"]')
    assert found("big") == [] and "1. dismissed[context-flood]" in invoke("dismiss", "big").stdout
    assert "1 dismissed" in invoke("check").stderr
    invoke("dismiss", "big", 1, "--undo")
    assert invoke("check").exit_code == 1


def test_a_policy_says_what_it_would_have_stopped(tmp_path):
    (tmp_path / "policy.toml").write_text('[tiers]\nread = "allow"\nirreversible = "deny"')
    outcome = invoke("check", SAMPLES / "clean.trace.jsonl", "--policy", "policy.toml", "--json")
    assert outcome.exit_code == 1 and {each["rule"] for each in json.loads(outcome.stdout)} == {"policy"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "nothing"], "nothing"),
        (["check", "--rule", "flood"], "flood"),
        (["check", "big", "--since", "1h"], "--since"),
        (["check", "--policy", "none.toml"], "none.toml"),
        (["dismiss", "big", 2], "has 1 finding"),
        (["dismiss", "big", 0], "no finding 0"),
        (["dismiss", SAMPLES / "context-flood.trace.jsonl", 1], "tracer import"),
        (["rules", "cache-brake"], "cache-break"),
    ],
)
def test_bad_usage(db, arguments, words):
    stored(db, "big")
    outcome = invoke(*arguments)
    assert (outcome.exit_code, outcome.stdout) == (2, "") and words in outcome.stderr


def test_rules_lists_them_and_prints_a_page(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.tracer]\nignore = ["tool-drift"]')
    listing = invoke("rules").stdout
    assert all(name in listing for name in built_in_rules()) and re.search(r"tool-drift +off", listing)
    assert "result_tokens = 25000" in invoke("rules", "context-flood").stdout


def test_the_documented_rule_of_ones_own_works_and_is_redone_when_edited(db, tmp_path):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/checking.md").read_text(), re.S)[1]
    (tmp_path / "shop_rules.py").write_text(source)
    (package := tmp_path / "shop-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: shop\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[tracer.rules]\nbig-refund = shop_rules:BigRefund\n")
    run = Conversation().call("issue_refund", {"amount": 420}, "ok").finish()
    Store(db).write([pack(run, None)])

    def check():
        environment = {**os.environ, "PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        return cli("check", "--rule", "big-refund", env=environment)

    assert "warning[big-refund]" in check().stdout
    (tmp_path / "shop_rules.py").write_text(source.replace("200", "500"))
    assert check().returncode == 0
    (tmp_path / "shop_rules.py").write_text("import nothing")
    assert "Cannot load the rule big-refund" in check().stderr


def test_large_files_give_the_same_on_all_cores(tmp_path):
    talks = [Conversation().call("dump", {}, bulk(200_000, seed)) for seed in "abc"]
    files = [conversation_file(tmp_path / f"{n}.json", talk) for n, talk in enumerate(talks)]
    assert json.loads(cli("check", "--json", *files).stdout) == [each for file in files for each in found(file)]
    whole = tmp_path / "whole.jsonl"
    whole.write_text("\n".join(file.read_text() for file in files))
    assert json.loads(cli("check", "--json", whole).stdout) == found(*files)
    files[1].write_text("{")
    outcome = cli("check", *files)
    assert outcome.returncode == 2 and "1.json" in outcome.stderr and "Traceback" not in outcome.stderr


@needs_shared
def test_no_rule_crashes_on_real_runs():
    rules = {each["rule"] for each in json.loads(cli("check", "--json", *(SHARED / "benchmark/runs").iterdir()).stdout)}
    assert "invalid-arguments" in rules and "rule-crash" not in rules
