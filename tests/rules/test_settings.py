import subprocess
import sys

import pytest

from tests.support import ROOT, Conversation
from tracer import Rule, TracerError
from tracer.rules import Settings, check
from tracer.rules.manual import manual
from tracer.rules.registry import built_in_rules


def settings_of(folder, text):
    (folder / "pyproject.toml").write_bytes(text.encode())
    return Settings.find(folder)


def test_the_nearest_file_with_settings_counts(tmp_path):
    settings_of(
        tmp_path, '\ufeff[tool.tracer]\r\nselect = ["cache-break", "tool-drift"]\r\nignore = ["tool-drift"]\r\n'
    )
    (tmp_path / "app").mkdir()
    settings = settings_of(tmp_path / "app", '[project]\ndependencies = ["loop-tracer"]')
    assert [rule.name for rule in settings.rules] == ["cache-break"]


def test_an_option_changes_the_findings_and_the_key(tmp_path):
    run = Conversation().call("get", {}, "word" * 200).finish()
    settings = settings_of(tmp_path, "[tool.tracer.rules.context-flood]\nresult_tokens = 100")
    assert run.findings != check(run, settings) and settings.key != Settings().key


def test_known_ids_are_not_invented(tmp_path):
    run = Conversation().call("get_order", {"order_id": "TEST-48213"}, "{}").finish()
    settings = settings_of(tmp_path, "[tool.tracer]\nknown_ids = ['TEST-\\d+']")
    assert "invented-id" in {finding.rule for finding in run.findings}
    assert "invented-id" not in {finding.rule for finding in check(run, settings)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ignroe = []", "'ignroe'. Did you mean 'ignore'"),
        ('select = ["cache-brake"]', "'cache-brake'. Did you mean 'cache-break'"),
        ('ignore = "cache-break"', "ignore must be a list"),
        ("rules.floods.window = 1", "no rule 'floods'"),
        ("rules.context-flood = 1", "context-flood must be a table"),
        ("rules.context-flood.windwo = 1", "'windwo'"),
        ('rules.context-flood.window = "big"', "window must be a whole number"),
        ('known_ids = ["("]', "bad pattern"),
        ("select = [", "Cannot read"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(tmp_path, text, words):
    with pytest.raises(TracerError, match=words) as caught:
        _ = settings_of(tmp_path, f"[tool.tracer]\n{text}").rules
    assert "pyproject.toml" in str(caught.value)


def test_the_key_needs_neither_the_rules_nor_the_model():
    code = "import sys; from tracer.rules import Settings; Settings.find().key; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "tracer.model", "tracer.rules.base"} & set(loaded)


def test_a_side_run_has_no_findings():
    run = Conversation().call("get", {}, "word" * 30_000).finish()
    assert check(run, Settings()) and not check(run.model_copy(update={"side": True}), Settings())


class BrokenIndex:
    def feed(self, step):
        raise KeyError("index")


class Broken(Rule):
    name = "broken"

    def __init__(self, checker):
        super().__init__(checker)
        if self.options["where"] == "start":
            raise KeyError("start")
        if self.options["where"] == "index":
            checker.shared(BrokenIndex)

    def on_turn(self, turn):
        raise KeyError("hook")


@pytest.mark.parametrize("where", ["start", "index", "hook"])
def test_a_crash_is_reported_once_and_the_other_rules_go_on(where):
    settings = Settings(options={"broken": {"where": where}})
    vars(settings)["rules"] = [Broken, built_in_rules()["context-flood"]]
    crash, flood = check(Conversation().call("get", {}, "word" * 30_000).finish(), settings)
    assert (crash.rule, crash.value, crash.is_fault, flood.rule) == ("rule-crash", "broken", True, "context-flood")
    assert where in crash.message


def test_a_rule_that_crashes_at_its_start_leaves_its_index_to_the_others():
    class Hasty(built_in_rules()["context-flood"]):
        name = "hasty"

        def __init__(self, checker):
            super().__init__(checker)
            raise KeyError("start")

    settings = Settings()
    vars(settings)["rules"] = [Hasty, built_in_rules()["context-flood"]]
    findings = check(Conversation().call("get", {}, "word" * 30_000).finish(), settings)
    assert [(each.rule, each.value) for each in findings] == [("rule-crash", "hasty"), ("context-flood", None)]


@pytest.mark.parametrize("rule", built_in_rules().values())
def test_every_rule_has_a_whole_manual_page(rule):
    for heading in ("What it flags", "Why it matters", "Example", "How to fix it"):
        assert f"## {heading}\n" in rule.__doc__
    assert all(f"`{option}`" in rule.__doc__ for option in rule.defaults)


def test_the_manual_is_up_to_date():
    written = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    assert written == manual(), "Run: python -m tracer.rules.manual docs/rules.md"
