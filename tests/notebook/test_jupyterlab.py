"""The widget in a real JupyterLab, with a real kernel."""

import json
import os
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from benchmarks.synthetic import synthetic_database
from tests.notebook.support import INVENTED_ID, Driver, family, hostile_run, save
from tests.support import Conversation

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    def __init__(self, tab, folder):
        self.tab, self.db = tab, folder / "tracer.db"

    def run(self, code):
        """Execute code in a new last cell, and give that cell's output area."""
        self.tab.evaluate(
            """async (code) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = notebook.widgets.length - 1;
                await jupyterapp.commands.execute("notebook:insert-cell-below");
                notebook.activeCell.model.sharedModel.setSource(code);
                await jupyterapp.commands.execute("notebook:run-cell");
            }""",
            code,
        )
        return self.cells.nth(self.cells.count() - 1).locator(".jp-OutputArea")

    def show(self, code):
        stepper = self.run(code).locator(".tr-stepper")
        stepper.scroll_into_view_if_needed(timeout=60_000)
        return Driver(stepper)

    @property
    def cells(self):
        return self.tab.locator(".jp-Notebook .jp-Cell")


def start_server(folder):
    for name, settings in SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("")], metadata=kernel)
    nbformat.write(notebook, folder / "test.ipynb")
    places = {
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
        "TRACER_DB": "tracer.db",
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment = {**os.environ, **{name: str(folder / place) for name, place in places.items()}}
    return subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=environment)


def address_of(server, folder):
    while server.poll() is None:
        for announcement in (folder / "runtime").glob("jpserver-*.json"):
            if (text := announcement.read_text()).rstrip().endswith("}"):
                return "{url}doc/tree/test.ipynb?token={token}".format(**json.loads(text))
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


@pytest.fixture(scope="module")
def lab(chromium, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    server = start_server(folder)
    tab = chromium.new_page(viewport={"width": 1280, "height": 950})
    try:
        tab.goto(address_of(server, folder), timeout=120_000)
        connected = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        tab.wait_for_function(connected, timeout=120_000)
        lab = Lab(tab, folder)
        lab.run("import tracer")
        yield lab
    finally:
        tab.close()
        server.terminate()
        server.wait()


def test_the_widget_leads_from_a_finding_to_its_source(lab):
    stepper = lab.show(f"run = tracer.load({str(INVENTED_ID)!r})\nrun")
    stepper.explain_the_invented_id()
    expect(stepper.root.locator(".tr-bar")).to_have_count(3)
    stepper.enter("/RFD-9001", to=9)


def test_keys_do_not_reach_the_notebook(lab):
    stepper = lab.show(f"tracer.load({str(INVENTED_ID)!r})")
    cells = lab.cells.count()
    stepper.press("d", "d", "a", "b", "g", to=0)
    assert lab.cells.count() == cells


def test_python_reads_and_sets_the_selected_step(lab):
    stepper = lab.show(f"run = tracer.load({str(INVENTED_ID)!r})\nrun")
    stepper.press("g", "t", to=3)
    expect(lab.run("print(run.stepper.step, run.stepper.selected.name)")).to_contain_text("3 lookup_customer")
    lab.run("run.stepper.step = -1")
    stepper.is_at(10)


def test_it_goes_into_sub_agents_and_python_brings_it_out(lab):
    save(lab.db, *(runs := family()))
    stepper = lab.show(f"run = tracer.load({runs[0].id!r})\nrun")
    stepper.go_into_sub_agents_and_out()
    stepper.press("k", "Enter")
    expect(stepper.detail).to_contain_text("Ask the scout.")
    lab.run("run.stepper.step = 1")
    expect(stepper.detail).to_contain_text("Ask the chief.")


def test_markup_in_a_trace_stays_text(lab):
    run = hostile_run()
    save(lab.db, run)
    lab.show(f"run = tracer.load({run.id!r})\nrun").see_markup_as_text(len(run.steps))
    shown = lab.run("display(run.findings, run.findings[0], run.calls, run.calls[0], run.diff(run), run.stats())")
    expect(shown.locator(".jp-RenderedHTML")).to_have_count(6)
    expect(shown).to_contain_text("<script>window.pwned = 1</script>")
    assert shown.locator(".jp-RenderedHTML").locator("script, img, svg").count() == 0
    assert lab.tab.evaluate("window.pwned") is None


def test_a_long_run_loads_its_steps_sources_and_chart_on_demand(lab):
    (run_id,) = synthetic_database(lab.db, 1, 1700)
    stepper = lab.show(f"tracer.load({run_id!r})")
    stepper.press("G", "T", to=5100)
    stepper.press("u")
    expect(stepper.detail.locator(".tr-hit").first).to_contain_text("rec_")
    stepper.root.get_by_role("button", name="Draw the context chart").click()
    expect(stepper.root.locator(".tr-bar").first).to_be_attached()


def test_it_follows_a_run_as_it_grows(lab):
    talk = Conversation().call("read_a", {}, "first")
    save(lab.db, run := talk.tracker.snapshot(talk.live))
    stepper = lab.show(f"tracer.load({run.id!r})")
    stepper.press("G", "F", to=3)
    save(lab.db, talk.finish("All done."))
    stepper.is_at(5)
    expect(stepper.detail).to_contain_text("All done.")
    stepper.press("F")
