import shutil

import pytest

import tracer
from tests.formats import samples
from tests.support import ROOT
from tracer.formats import read_runs
from tracer.store.schema import VERSION


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_database_of_each_version_opens_whole(db, version):
    """Each fixture holds the runs of the first trace fixture, as that version stored them."""
    shutil.copy(ROOT / "tests" / "store" / "fixtures" / f"version-{version}.db", db)
    expected = list(read_runs(ROOT / "tests" / "formats" / "fixtures" / "version-1.trace.jsonl"))

    stored = tracer.open().family(expected[0].id)

    assert len(stored) == len(expected) == 2
    for run, original in zip(stored, expected, strict=True):
        assert run.model_dump() == original.model_dump()
        assert list(run.steps) == list(original.steps)
        assert list(run.messages) == list(original.messages)
        assert dict(run.responses) == dict(original.responses)
    assert [each.key for each in stored[0].findings if each.dismissed] == [expected[0].findings[0].key]


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_an_imported_run_of_each_version_keeps_its_messages(db, version):
    """Its answers and results are stored as references to their steps."""
    shutil.copy(ROOT / "tests" / "store" / "fixtures" / f"version-{version}-imported.db", db)
    run = tracer.load("last")
    question, *rest, _ = samples.anthropic_messages()
    assert run.history(run.turns[-1]) == [question | {"content": [{"type": "text", "text": samples.QUESTION}]}, *rest]
