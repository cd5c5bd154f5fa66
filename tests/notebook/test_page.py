import json

import pytest
from playwright.sync_api import expect

import tracer
from benchmarks.synthetic import synthetic_run
from tests.notebook.support import INVENTED_ID, MARKUP, Driver, family, hostile_run, save
from tests.support import Conversation, cli
from tracer.model import Decision, Run
from tracer.notebook.page import page


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a run's page from a file. Afterwards, it must have asked for nothing else and logged no error."""
    tab = chromium.new_page(viewport={"width": 1100, "height": 700}, permissions=["clipboard-read", "clipboard-write"])
    path, requests, complaints = tmp_path / "run.html", [], []
    tab.on("request", lambda request: requests.append(request.url.partition("#")[0]))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", lambda error: complaints.append(str(error)))

    def show(run=None, fragment=""):
        if run is not None:
            path.write_text(page(run), encoding="utf-8")
        tab.goto(path.as_uri() + fragment)
        return Driver(tab.locator(".tr-stepper")) if run is None or len(run.steps) else tab

    show.path = path
    yield show
    tab.close()
    assert set(requests) == {path.as_uri()}
    assert complaints == []


def test_the_exported_page_leads_from_a_finding_to_its_source(show):
    assert cli("export", INVENTED_ID, "--format", "html", "-o", show.path).returncode == 0
    show().explain_the_invented_id()


def test_the_exported_page_goes_into_sub_agents(show, db):
    save(db, *(runs := family()))
    assert cli("export", runs[0].id, "-o", show.path).returncode == 0
    show().go_into_sub_agents_and_out()


def test_markup_in_a_trace_stays_text(show):
    run = hostile_run()
    stepper = show(run)
    stepper.see_markup_as_text(len(run.steps))
    assert MARKUP[0] in stepper.page.title()
    stepper.press("g", "e", to=4)
    expect(stepper.detail).to_contain_text("\\x1b[2J \\u202e \\ud83d 😀")


def test_without_scripts_the_page_is_the_summary(chromium):
    tab = chromium.new_page(java_script_enabled=False)
    tab.set_content(page(hostile_run()))
    expect(tab.locator("table").first).to_contain_text("retry-loop")
    assert tab.locator("img, svg").count() == 0
    tab.close()


def test_keys_walk_turns_calls_errors_decisions_and_breakpoints(show):
    talk = Conversation().call("read_a", {}, "fine").call("read_b", {}, "Error: it broke; try again later.")
    talk.turn({"type": "text", "text": "Hm."}).tracker.decide(Decision(verdict="deny", rule="limit", reason="too dear"))
    stepper = show(talk.user("Go on.").finish())
    for key, step in [("g", 0), ("n", 2), ("n", 5), ("N", 2), ("t", 3), ("t", 6), ("T", 3), ("e", 7), ("u", 6)]:
        stepper.press(key, to=step)
    stepper.press("v", to=9)
    expect(stepper.detail).to_contain_text("too dear")
    stepper.press("v")
    expect(stepper.status).to_have_text("No later decisions.")
    stepper.press("E", "b", "Home", "c", to=7)
    stepper.press("End", "V", to=9)
    stepper.press("PageUp", to=0)
    stepper.press("Space", to=11)
    stepper.press("?")
    expect(stepper.root.locator(".tr-help")).to_contain_text("go to a value's source")
    stepper.press("Escape")
    expect(stepper.root.locator(".tr-help")).to_be_hidden()


def test_search_filter_go_to_and_copy(show):
    stepper = show(tracer.load(INVENTED_ID))
    stepper.press("g", to=0)
    stepper.enter("/rfd-9001", to=9)
    expect(stepper.detail.locator(".tr-hit")).to_have_text("RFD-9001")
    stepper.press("n", to=10)
    stepper.press("n", to=9)
    stepper.press("Escape", "N", to=7)
    stepper.press("f", "f")
    expect(stepper.root.locator(".tr-row .tr-label")).to_have_text(["lookup_customer", "lookup_policy", "issue_refund"])
    stepper.enter(":1", to=1)
    stepper.press("t", "y")
    expect(stepper.status).to_have_text("Copied.")
    assert json.loads(stepper.page.evaluate("navigator.clipboard.readText()")) == {"email": "maya.okafor@example.com"}


def test_the_mouse_reaches_rows_findings_evidence_and_the_biggest_result(show):
    stepper = show(tracer.load(INVENTED_ID), "#step-3")
    stepper.is_at(3)
    stepper.root.locator(".tr-finding", has_text="invented-id").click()
    stepper.is_at(8)
    stepper.detail.get_by_role("link", name="step 5").first.click()
    stepper.is_at(5)
    expect(stepper.detail.locator(".tr-hit")).to_have_text("ORD-48231")
    stepper.root.locator('.tr-row[data-step="1"]').click()
    stepper.is_at(1)
    stepper.root.locator(".tr-slice.tr-part-results").last.click()
    stepper.is_at(5)


def test_each_value_of_a_call_can_be_followed(show):
    talk = Conversation().call("find_a", {}, "ACC-1234").call("find_b", {}, "ORD-5678")
    stepper = show(talk.call("join", {"account_id": "ACC-1234", "order_id": "ORD-5678"}, "ok").finish())
    stepper.press("G", "T", "u", to=4)
    stepper.press("d", "l", "u", to=7)
    expect(stepper.detail.locator(".tr-hit")).to_have_text("ORD-5678")


def test_a_source_deep_in_a_huge_result_is_shown(show):
    filler = "😀 lorem ipsum " * 100_000
    talk = Conversation().call("list_orders", {}, f"{filler} ORD-77123 {filler}")
    stepper = show(talk.call("get_order", {"order_id": "ORD-77123"}, "ok").finish())
    stepper.enter(":6", to=6)
    stepper.press("u", to=4)
    expect(stepper.detail.locator(".tr-hit").first).to_be_in_viewport()
    drawn = len(stepper.detail.inner_text())
    assert drawn < 20_000
    stepper.detail.get_by_role("button").last.click()
    assert len(stepper.detail.inner_text()) > drawn


def test_a_long_run_draws_only_the_rows_in_view(show):
    run = synthetic_run(400)
    stepper = show(run)
    stepper.press("G", to=len(run.steps) - 1)
    assert stepper.root.locator(".tr-row").count() < 40


def test_a_run_without_steps_opens(show):
    expect(show(Run(id="0", name="nothing yet")).locator(".tr-name")).to_have_text("nothing yet")
