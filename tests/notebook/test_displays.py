import subprocess
import sys
from types import SimpleNamespace

import pytest
import traitlets
from IPython.core.formatters import DisplayFormatter

import tracer
from benchmarks.synthetic import synthetic_database
from tests.notebook.support import INVENTED_ID
from tracer.analysis.detail_text import Writer
from tracer.model import Steps
from tracer.notebook.displays import register
from tracer.notebook.shapes import section_json
from tracer.store.lazy import RunReader

BARE_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(["anywidget", "ipywidgets", "traitlets", "IPython", "pandas", "matplotlib"]))
import tracer
from tracer.notebook.page import page

run = tracer.load(sys.argv[1])
assert "ORD-48213" in page(run) and "issue_refund" in repr(run.stats())
print(run._repr_mimebundle_()["text/html"].rpartition("<p>")[2])
for feature in (lambda: run.stepper, lambda: run.frame("calls"), lambda: run.plot, lambda: tracer.open().sql("")):
    try:
        feature()
    except ImportError as error:
        print(error)
"""


def test_a_bare_install_exports_and_says_how_to_get_the_rest():
    done = subprocess.run([sys.executable, "-c", BARE_INSTALL, INVENTED_ID], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ["pip install" in line and "[notebook]" in line for line in done.stdout.splitlines()] == [True] * 5


def test_beside_the_widget_goes_a_static_summary():
    data, _ = tracer.load(INVENTED_ID)._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in data
    assert all(word in data["text/html"] for word in ("invented-id", "ORD-48231", "lookup_customer"))
    assert "invented-id" in data["text/plain"]


def test_showing_a_long_run_reads_only_its_first_screen(db, monkeypatch):
    synthetic_database(db, 1, 500)
    read, between = [], RunReader.between
    monkeypatch.setattr(RunReader, "between", lambda *given: read.append(rows := between(*given)) or rows)
    tracer.load()._repr_mimebundle_()
    assert 0 < sum(map(len, read)) < 150


def test_the_selection_takes_a_number_a_step_or_a_finding():
    run = tracer.load(INVENTED_ID)
    run.stepper.selected = run.calls[0]
    assert run.stepper.step == 3
    run.stepper.selected = next(finding for finding in run.findings if finding.is_fault)
    assert run.stepper.selected.name == "issue_refund"
    with pytest.raises(traitlets.TraitError, match="0 to 10"):
        run.stepper.step = 11


def test_marks_count_as_javascript_does():
    section = section_json(Writer().add("😀\x1b ").add("here", "key").section("Title"), [])
    start, end = section["marks"][0][:2]
    assert section["text"].encode("utf-16-le")[2 * start : 2 * end].decode("utf-16-le") == "here"


def test_ipython_shows_our_lists_as_tables_and_is_told_nothing_about_others():
    shell = SimpleNamespace(display_formatter=DisplayFormatter())
    register(shell)
    assert list not in shell.display_formatter.formatters["text/html"]
    run = tracer.load(INVENTED_ID)
    for items, word in [(run.findings, "invented-id"), (run.calls, "issue_refund"), (run.decisions, "None")]:
        assert word in shell.display_formatter.format(items)[0]["text/html"]
    assert run.calls is run.calls
    assert run.model_copy(update={"steps": Steps()}).calls == []


def test_the_stepper_opens_where_a_guardrail_stepped_in():
    run = tracer.load(INVENTED_ID.with_name("refund-denied.trace.jsonl"))
    assert run.stepper.selected.verdict == "deny"
