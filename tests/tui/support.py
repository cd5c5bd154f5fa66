"""Fixed runs with fixed findings, so that these tests do not move with the rules or the samples; and a user."""

import asyncio
import contextlib
import json

from textual.events import Key
from textual.keys import _character_to_key
from tracer_tui.app import TracerApp
from tracer_tui.library import Library
from tracer_tui.widgets.pane import Canvas

from tracer.model import Decision, Evidence, Finding, Run, Usage
from tracer.record.builder import RunBuilder
from tracer.rules import Settings
from tracer.store import Store
from tracer.store.writer import pack
from tracer.wire import ANTHROPIC, Reply

MODEL = "claude-sonnet-4-5"
START = 1_717_243_200
ORDER_ID = {"type": "string", "description": "The order's id."}
TOOLS = [
    {"name": name, "description": text, "input_schema": {"properties": {key: field}, "required": [key]}}
    for name, text, key, field in [
        ("find_orders", "Lists a customer's orders.", "email", {"type": "string", "format": "email"}),
        ("read_policy", "Gives the policy on a topic.", "topic", {"enum": ["refunds", "returns"]}),
        ("refund", "Pays an order back.", "order_id", ORDER_ID),
    ]
]


class Script:
    """Builds a run a turn at a time."""

    def __init__(self, name, question="Please refund my lamp. I am ada@example.com.", *, day=0, **header):
        self.builder = RunBuilder(Run(id=f"id-{name}"[:12], name=name, **header))
        self.params = {"model": MODEL, "max_tokens": 500, "system": "You work for a **small** shop.", "tools": TOOLS}
        self.builder.now = START + day * 86400
        self.builder.configure(ANTHROPIC.read_params(self.params))
        self._count = 0
        self.user(question)

    def user(self, content):
        self.builder.extend([ANTHROPIC.read_message({"role": "user", "content": content})])
        return self

    def turn(self, text, *calls):
        """A call is a name, arguments, a result and its milliseconds. A result that starts with Error is one."""
        builder, uses = self.builder, []
        for name, arguments, *_ in calls:
            self._count += 1
            uses.append({"type": "tool_use", "id": f"call_{self._count}", "name": name, "input": arguments})
        content = [*([{"type": "text", "text": text}] if text else []), *uses]
        size = 300 + sum(step.tokens for step in builder.steps)
        reply = Reply(
            content=content,
            messages=[{"role": "assistant", "content": content}],
            model=MODEL,
            stop_reason="tool_use" if calls else "end_turn",
            usage=Usage(input_tokens=size, output_tokens=40, cache_read_tokens=0, cost_usd=size * 3e-6),
        )
        request = builder.request(ANTHROPIC, self.params)
        turn = builder.turn(ANTHROPIC, request, reply, duration_ms=1200, request_id=f"req_{len(builder.steps)}x")
        results = []
        for call, (_, _, result, milliseconds) in zip(turn.calls, calls, strict=True):
            builder.time_call(call, milliseconds, None)
            failed = isinstance(result, str) and result.startswith("Error")
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": result, "is_error": failed})
        return self.user(results) if results else self

    def run(self, *findings, status=None):
        run = self.builder.finish()
        run.findings, run.status = list(findings), status or run.status
        return run


def finding(rule, severity, step, turn, message, *, evidence=(), **fields):
    evidence = [Evidence(text=text, step=place) for place, text in evidence]
    fix = f"This is how to fix {rule}."
    return Finding(
        rule=rule, severity=severity, step=step, turn=turn, message=message, fix=fix, evidence=evidence, **fields
    )


def looked_up(name, **options):
    """Steps 0 to 6."""
    orders = json.dumps({"orders": [{"id": "ORD-48231", "item": "lamp", "total": 89.0}], "more": False})
    return Script(name, **options).turn(
        "Let me look that up.",
        ("find_orders", {"email": "ada@example.com"}, orders, 80),
        ("read_policy", {"topic": "refunds"}, "Refunds are paid within 30 days. " * 80, 320),
    )


def good_run():
    script = looked_up("good", day=-1).turn("", ("refund", {"order_id": "ORD-48231"}, "Paid.", 45))
    return script.turn("I have refunded your lamp.").run()


def bad_run():
    """Calls at 8, 11, 14 and 17 are a loop with an invented ID; 19 is a decision, and 20 the last turn."""
    script = looked_up("bad")
    for order_id in ("ORD-48213", "ORD-48213", "ord-48213", "ORD-48213"):
        script.turn("", ("refund", {"order_id": order_id}, "Error: no such order.", 45))
    script.builder.decide(Decision(call="call_6", verdict="deny", rule="repeats", reason="Four tries are enough."))
    loop = [(step, f"Attempt at step {step}.") for step in (8, 11, 14, 17)]
    return script.turn("I could **not** refund it.").run(
        finding("tool-design", "note", 0, 1, "A description is short."),
        finding("invented-id", "error", 8, 2, "ORD-48213 was never given.", evidence=[(5, "The real one.")]),
        finding(
            "retry-loop",
            "warning",
            14,
            4,
            "refund kept failing.",
            evidence=loop,
            calls=[f"call_{n}" for n in range(3, 7)],
        ),
    )


def save(path, *runs, checked=True):
    with contextlib.closing(Store(path)) as store:
        store.write(pack(run, Settings.find().key if checked else None) for run in runs)


def app_for(path, run=None):
    return TracerApp(*Library.open(path, run))


async def settle(pilot):
    """Until no message or worker is left. Unlike the pilot's own waits, this never goes by the clock."""
    for _ in range(3):  # a message can open a screen, whose mounting can ask for a layout
        await pilot.pause(0)
        while running := [worker for worker in pilot.app.workers if not worker.is_finished]:
            await asyncio.gather(*(worker.wait() for worker in running), return_exceptions=True)
            await pilot.pause(0)


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return self.app.screen

    @property
    def step(self):
        return self.screen.timeline.step

    @property
    def canvases(self):
        return [each for each in self.screen.query(Canvas) if each.region.area]

    @property
    def sees(self):
        """The text of the screen in front, as it was last drawn."""
        self.app.export_screenshot()
        return "\n".join("".join(piece.text for piece in line) for each in self.canvases for line in each.drawn)

    def inked(self, ink):
        self.app.export_screenshot()
        lines = [line for each in self.canvases for line in each.drawn]
        return [piece.text for line in lines for piece in line if ink in piece.ink.split() and piece.text]

    async def press(self, keys):
        for key in keys.split():
            await self.burst(key)

    async def burst(self, keys):
        """All at once, as over a slow connection."""
        for key in keys.split():
            self.app.post_message(Key(_character_to_key(key), key) if len(key) == 1 else Key(key, None))
        await settle(self.pilot)

    async def answer(self, key, text):
        """Open a prompt with a key, type over what it holds, and press Enter."""
        await self.press(key)
        self.screen.focused.value = text
        await settle(self.pilot)
        await self.press("enter")

    async def click(self, text, **options):
        self.app.export_screenshot()
        for canvas in self.canvases:
            for y, line in enumerate(canvas.drawn):
                if (x := "".join(piece.text for piece in line).find(text)) >= 0:
                    await self.pilot.click(offset=canvas.content_region.offset + (x, y), **options)  # noqa: RUF005
                    return await settle(self.pilot)
        raise AssertionError(f"{text!r} is not on the screen")

    async def poll(self):
        self.app.poll()
        await settle(self.pilot)


@contextlib.asynccontextmanager
async def user_of(path, run=None, size=(80, 24)):
    async with app_for(path, run).run_test(size=size) as pilot:
        await settle(pilot)
        # A screen starts some work only after its first paint, which comes by the clock.
        painted = asyncio.Event()
        pilot.app.screen.call_after_refresh(painted.set)
        await painted.wait()
        await settle(pilot)
        yield User(pilot)
