"""Run notebooks again and save them with static outputs: `python notebooks/refresh.py notebooks/*.ipynb`."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

for path in map(Path, sys.argv[1:]):
    notebook = nbformat.read(path, as_version=4)
    options = {"record_timing": False, "store_widget_state": False, "resources": {"metadata": {"path": path.parent}}}
    NotebookClient(notebook, **options).execute()
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        # A saved widget has no kernel behind it, and would hide the static summary.
        output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    notebook.metadata.pop("language_info", None)
    nbformat.write(notebook, path)
