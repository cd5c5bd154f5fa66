"""Runs to show, and a way to drive the stepper that is the same in JupyterLab and on the exported page."""

from playwright.sync_api import expect

from tests.support import ROOT, Conversation
from tracer.model import Decision
from tracer.rules import Settings
from tracer.store import Store
from tracer.store.writer import pack

INVENTED_ID = ROOT / "sample_traces" / "invented-id.trace.jsonl"
MARKUP = [
    "<script>window.pwned = 1</script>",
    "</script><script>window.pwned = 2</script>",
    '<img src="x" onerror="window.pwned = 3">',
    "</noscript></title></style><!--<svg onload='window.pwned = 4'>",
]

expect.set_options(timeout=60_000)


def hostile_run():
    """Markup in every place where a trace holds text."""
    markup = " ".join(MARKUP)
    tools = [{"name": MARKUP[2], "description": markup, "input_schema": {"type": "object"}}]
    talk = Conversation(markup, system=markup, tools=tools, model=MARKUP[2])
    for _ in range(4):
        talk.call(MARKUP[2], {markup: markup}, f"Error: {markup} \x1b[2J \u202e \ud83d 😀", is_error=True)
    talk.tracker.decide(Decision(verdict="deny", rule=markup, reason=markup))
    run = talk.finish(markup)
    run.name = markup
    return run


def family():
    """A run whose call at step 3 started a sub-agent, whose own call at step 3 started another."""
    runs = [
        Conversation(f"Ask the {name}.").call("delegate", {"to": name}, "Done.").finish()
        for name in ("chief", "scout", "runner")
    ]
    for parent, child, name in zip(runs, runs[1:], ("scout", MARKUP[2]), strict=False):
        child.name, child.parent, child.parent_call = name, parent.id, parent.calls[0].id
    return runs


def save(path, *runs):
    store = Store(path)
    store.write(pack(run, Settings.find().key) for run in runs)
    store.close()


class Driver:
    def __init__(self, stepper):
        self.root, self.page = stepper, stepper.page
        self.detail, self.status = stepper.locator(".tr-detail"), stepper.locator(".tr-status")
        expect(stepper.locator(".tr-heading")).to_be_visible()
        stepper.locator(".tr-name").click()

    def press(self, *keys, to=None):
        for key in keys:
            self.page.keyboard.press(key)
        if to is not None:
            self.is_at(to)

    def enter(self, text, to):
        self.page.keyboard.type(text)
        self.press("Enter", to=to)

    def is_at(self, step):
        expect(self.root.locator('.tr-row[aria-selected="true"]')).to_have_attribute("data-step", str(step))
        expect(self.detail).to_have_attribute("data-step", str(step))

    def explain_the_invented_id(self):
        """Step, jump to the finding, and follow its value to the source and back."""
        self.is_at(8)
        self.press("g", "j", "j", to=2)
        expect(self.detail).to_contain_text("Let me find your order")
        self.press("k", to=1)
        self.press("]", to=8)
        expect(self.detail).to_contain_text("invented-id")
        self.press("u", to=5)
        expect(self.detail.locator(".tr-hit")).to_have_text("ORD-48231")
        expect(self.detail.locator(".tr-hit")).to_be_in_viewport()
        self.press("d", to=8)

    def go_into_sub_agents_and_out(self):
        name = self.root.locator(".tr-name")
        self.press("t", to=3)
        expect(self.root.locator('.tr-row[data-step="3"]')).to_contain_text("↳ sub-agent")
        self.press("Enter")
        expect(self.detail).to_contain_text("Ask the scout.")
        self.root.locator(".tr-children button").click()
        expect(name).to_have_text(MARKUP[2])
        expect(self.detail).to_contain_text("Ask the runner.")
        self.press("Escape")
        expect(name).to_have_text("scout")
        self.root.locator(".tr-outward").click()
        self.is_at(3)
        self.press("j", to=4)

    def see_markup_as_text(self, length):
        self.press("g", "j", to=1)
        for markup in MARKUP:
            expect(self.detail).to_contain_text(markup)
        for step in range(length):
            self.press("j" if step else "g", to=step)
            assert self.root.locator("script, img, svg, style").count() == 0
        assert self.page.evaluate("window.pwned") is None
