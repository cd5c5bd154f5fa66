"""A call that a proxy holds at a breakpoint, and the answers to it."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widget import Widget
from textual.widgets import TextArea

from tracer.analysis.detail_text import Section, Writer, json_section
from tracer.errors import TracerError
from tracer.guard.operator import Operator, WrongSecret
from tracer.guard.pending import Pending
from tracer.text import printable
from tracer_tui.background import in_thread
from tracer_tui.keys import Keys, bindings, key
from tracer_tui.library import Library
from tracer_tui.line import GAP, Line, Piece
from tracer_tui.screens.overlays import InOrder, Overlay
from tracer_tui.screens.run import RunScreen
from tracer_tui.screens.view import Hint, View
from tracer_tui.widgets.pane import Band

_DONE = {"continue": "Continued.", "step": "Stepped.", "deny": "Denied.", "abort": "Aborted the run."}


class _Area(TextArea, InOrder):
    pass


class Editor(Overlay):
    """Gives the text of a JSON object."""

    BINDINGS: ClassVar = [Binding("ctrl+s", "save")]  # with priority it would overtake the last keys typed

    def __init__(self, text: str) -> None:
        super().__init__()
        self._area = _Area(text)
        self._area.cursor_blink = False
        self._note = Piece("Ctrl+S runs the call with these arguments. Esc cancels.", "quiet")
        self._hint = Band(lambda _: [([self._note], [])], "hint")

    def compose(self) -> ComposeResult:
        box = Widget(self._area, self._hint, id="box")
        box.border_title = "Edit the arguments"
        yield box

    def action_save(self) -> None:
        try:
            if not isinstance(json.loads(self._area.text), dict):
                raise ValueError("the arguments must be an object")
        except (ValueError, RecursionError) as error:
            self._note = Piece(f"Not valid: {error}", "error")
            self._hint.refresh()
        else:
            self.dismiss(self._area.text)


class BreakpointScreen(View):
    OVERLAY = True
    KEYS: ClassVar[Keys] = {
        "Held call": [
            key("c", "answer('continue')", "Continue: let it run"),
            key("s", "answer('step')", "Run it, and hold the next"),
            key("e", "edit", "Edit its arguments"),
            key("d", "refuse('deny')", "Deny it"),
            key("x", "refuse('abort')", "Abort the run"),
            key("enter", "open", "Look at the run so far"),
            key("n", "other", "Show another held call"),
        ]
    }
    BINDINGS: ClassVar = bindings(KEYS)

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.detail.heading = [Piece("Held call", "title")]
        self.panes = [self.detail]
        self.pending: Pending | None = None
        self._answered: set[str] = set()

    def body(self) -> ComposeResult:
        yield self.detail

    def on_mount(self) -> None:
        self.held_changed()
        self.set_interval(1, self.top.refresh)

    def reload(self) -> None:
        self.held_changed()

    @property
    def waiting(self) -> list[Pending]:
        return [each for each in self.tracer.held if each.id not in self._answered]

    def held_changed(self) -> None:
        """A key that was meant for a call which has gone must not answer the one behind it, so `n` shows that one."""
        waiting, shown = self.waiting, self.pending
        if shown is None or shown.id in self._answered:
            self._show(next(iter(waiting), None))
        elif shown.id not in {each.id for each in waiting}:
            self._show(shown)

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        pending = self.pending
        if pending is None:
            return [([Piece("Breakpoint", "strong")], []), ([Piece("Nothing is held.", "quiet")], [])]
        title = [Piece("■ Held", "strong warning"), GAP, Piece(pending.tool or "the model's answer", "strong")]
        others = sum(each.id != pending.id for each in self.waiting)
        clock = "" if self._is_held else "no longer held"
        if self._is_held and pending.expires_at:
            minutes, seconds = divmod(max(0, int(pending.expires_at - time.time())), 60)
            clock = f"denied in {minutes}:{seconds:02} without an answer"
        where = Piece(f"{pending.run} · turn {pending.turn}", "quiet")
        return [(title, [Piece(f"{others} more held" * bool(others), "warning")]), ([where], [Piece(clock, "quiet")])]

    def hints(self) -> Iterable[Hint]:
        others = [("n", "next held")] if any(each != self.pending for each in self.waiting) else []
        if self.pending is None or not self._is_held:
            return [*others, ("Esc", "back")]
        edit = [("e", "edit")] if self.pending.editable else []
        return [
            ("c", "continue"),
            ("s", "step"),
            *edit,
            ("d", "deny"),
            ("x", "abort"),
            *others,
            ("Enter", "view the run"),
            ("Esc", "back"),
        ]

    async def action_answer(self, action: str) -> None:
        await self._answer(self._held(), action)

    async def action_refuse(self, action: str) -> None:
        pending = self._held()
        hint = f"Enter to {action}, with a reason for the trace if you like. Esc keeps the call held."
        await self.ask("Reason", lambda reason: self._answer(pending, action, reason=reason), hint)

    async def action_edit(self) -> None:
        pending = self._held()
        if not pending.editable:
            raise TracerError("This cannot be edited: it is no call, or the server holds the conversation.")

        async def edited(text: str | None) -> None:
            if text is not None:
                with self.reporting():
                    await self._answer(pending, "continue", arguments=json.loads(text))

        text = json.dumps(pending.arguments, indent=2, ensure_ascii=False)
        await self.app.push_screen(
            Editor(text if printable(text) == text else json.dumps(pending.arguments, indent=2)), edited
        )

    async def action_open(self) -> None:
        run_id = self.pending.run_id if self.pending else None
        count = self.library.store.step_count(run_id) if run_id else None
        if not count:
            raise TracerError("Nothing of this run has been recorded yet.")
        await self.app.push_screen(RunScreen(self.library, run_id, count - 1))

    def action_other(self) -> None:
        waiting = self.waiting
        place = next((n + 1 for n, each in enumerate(waiting) if self.pending and each.id == self.pending.id), 0)
        self._show(waiting[place % len(waiting)] if waiting else None)

    @property
    def _is_held(self) -> bool:
        return self.pending is not None and any(each.id == self.pending.id for each in self.waiting)

    def _held(self) -> Pending:
        if self.pending is None or not self._is_held:
            raise TracerError("There is nothing to answer.")
        return self.pending

    def _show(self, pending: Pending | None) -> None:
        same, self.pending = pending == self.pending, pending
        self.detail.show(lambda: _sections(pending), stay=same)
        self.top.refresh()
        self.key_bar.refresh()

    async def _answer(self, pending: Pending, action: Any, secret: str | None = None, **details: Any) -> None:
        async def ask(hint: str) -> None:
            await self.ask(
                "Secret", lambda typed: self._answer(pending, action, typed.strip(), **details), hint, secret=True
            )

        secrets = self.tracer.secrets
        known = secrets.pop(pending.proxy, None) if secret is None else secret
        if known is None:
            await ask("The secret that tracer printed in the terminal where the agent was started.")
            return
        secrets[pending.proxy] = known
        try:
            await in_thread(lambda: Operator(self.library.database.path).answer(pending, action, known, **details))
        except WrongSecret:
            del secrets[pending.proxy]
            await ask("That is not this proxy's secret. Try again, or press Esc.")
            return
        self._answered.add(pending.id)
        self.held_changed()
        self.say(_DONE[action])


def _sections(pending: Pending | None) -> Iterator[Section]:
    if pending is None:
        yield Section("", "The next call that is held will show here.")
        return
    writer = Writer().add(pending.reason)
    for evidence in pending.evidence:
        writer.line(f"· {evidence}", "quiet")
    yield writer.section(pending.rule, "warning")
    if pending.tool is not None:
        yield json_section(f"Arguments of {pending.tool}", pending.arguments)
    if pending.plan:
        yield Section("Plan", pending.plan)
