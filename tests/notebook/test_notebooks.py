import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_it_runs_without_a_key_and_leaves_the_users_database_alone(path, db, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("IPYTHONDIR", str(db.parent / "ipython"))
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    # IPython reports a display that raised as an output, and goes on.
    assert [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"] == []
    assert any("text/html" in output.get("data", ()) for output in outputs)
    assert not db.exists()


@each_notebook
def test_it_says_that_it_is_scripted_and_holds_no_local_path(path):
    assert "scripted" in nbformat.read(path, as_version=4).cells[0].source
    assert re.findall(r"(?<![\w.+/])/(?:home|Users|root|tmp|work)/\w[\w.-]*", path.read_text(encoding="utf-8")) == []
