"""Real files of every format, against figures that were computed apart from this code."""

import json

import pytest

from tests.support import SHARED, needs_shared
from tracer.api.database import Database
from tracer.api.importing import import_files
from tracer.formats import read_runs, trace
from tracer.formats.otel.exporting import json_line
from tracer.model import Notice
from tracer.rules import Settings

pytestmark = needs_shared
CORPUS = SHARED / "corpus"
LINES = (CORPUS / "expected.jsonl").read_text().splitlines() if CORPUS.is_dir() else []
EXPECTED = {row["file"]: row for row in map(json.loads, LINES) if not row["file"].endswith(".sse")}
FIGURES = ("turns", "calls", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def figures(runs):
    rows = [{"turns": run.turn_count, "calls": run.call_count, **vars(run.usage)} for run in runs if run.turn_count]
    return {name: sum(row[name] for row in rows) for name in FIGURES if all(row[name] is not None for row in rows)}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_has_its_figures_also_after_each_round_trip(name, tmp_path):
    runs = list(read_runs(CORPUS / name))
    wanted = {key: EXPECTED[name][key] for key in FIGURES if EXPECTED[name][key] is not None}
    assert runs
    assert {key: figures(runs).get(key) for key in wanted} == wanted

    written = b"".join(trace.write(runs))
    (tmp_path / "trace").write_bytes(written)
    assert b"".join(trace.write(read_runs(tmp_path / "trace"))) == written

    (tmp_path / "otlp").write_bytes(json_line(runs))
    again = list(read_runs(tmp_path / "otlp"))
    assert (figures(again), len(again)) == (figures(runs), len(runs))


def test_the_whole_folder_imports_once(db):
    report = import_files([CORPUS], db, Settings())
    assert report.problems == []
    assert {path.suffix for path in report.skipped} >= {".md", ".sse"}
    rows = Database(db).runs()
    assert len(rows) == sum(len(list(read_runs(CORPUS / name))) for name in EXPECTED)
    children = [row for row in rows if row["parent"]]
    assert len(children) >= 8
    for row in children:
        child = Database(db).load(row["id"])
        assert child.parent_call in [call.id for call in Database(db).load(child.parent).calls]
    assert {run.state for run in import_files([CORPUS], db, Settings()).runs} == {"known"}


def test_only_a_compaction_rewrites_a_transcript():
    rewritten = {
        name
        for name in EXPECTED
        if name.startswith("claude-code/")
        for run in read_runs(CORPUS / name)
        if any(notice.reason == "rewrite" for notice in run.of_type(Notice))
    }
    assert rewritten == {"claude-code/compaction.jsonl"}
