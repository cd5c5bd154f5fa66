"""Small screens that take typed text."""

from collections.abc import Callable, Iterable
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, Static

from tracer_tui.keys import key
from tracer_tui.line import Line, Piece, fit
from tracer_tui.widgets.pane import Band, Rows


class InOrder(Widget):
    """Textual types a character at once but runs a key's binding later, which shuffles keys that arrive together."""

    async def on_key(self, event: events.Key) -> None:
        if not event.is_printable and (bound := self.screen.active_bindings.get(event.key)):
            event.prevent_default().stop()
            await self.app.run_action(bound.binding.action, bound.node)


class _Field(Input, InOrder):
    pass


class Overlay(ModalScreen[str]):
    """Dismissed with the answer, or with nothing."""

    BINDINGS: ClassVar = [key("escape", "cancel", "Cancel")]

    def on_mount(self) -> None:
        self.set_focus(self.query("Input, TextArea").first())

    def action_cancel(self) -> None:
        self.dismiss()


class Prompt(Overlay):
    def __init__(self, label: str, hint: str, value: str, secret: bool) -> None:
        super().__init__()
        self._label, self._hint = label, hint
        self._input = _Field(value, password=secret)
        self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield Band(lambda _: [([Piece(self._hint, "quiet")], [])], "hint")
        yield Widget(Static(self._label, markup=False, id="label"), self._input, id="ask")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class Palette(Overlay):
    """Every key of the screen below by name, and whatever else it makes of the typed text."""

    BINDINGS: ClassVar = [key("down", "move(1)", "Down"), key("up", "move(-1)", "Up")]

    def __init__(self, keys: list[Binding], commands: Callable[[str], Iterable[Binding]]) -> None:
        super().__init__()
        self._keys, self._commands = keys, commands
        self._found: list[Binding] = []
        self._rows = Rows("Commands", self._draw)
        self._rows.active, self._rows.empty = True, "No command has those words."
        self._input = _Field(placeholder="a command; in a run, 12 for a step or t3 for a turn")
        self._input.cursor_blink = False
        self._narrow("")

    def compose(self) -> ComposeResult:
        yield Widget(self._input, self._rows, id="box")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value)

    def on_input_submitted(self) -> None:
        self.action_open()

    def action_move(self, lines: int) -> None:
        self._rows.move(lines)

    def action_open(self) -> None:
        self.dismiss(self._found[self._rows.cursor].action if self._found else None)

    def _narrow(self, typed: str) -> None:
        words = typed.lower().split()
        named = [each for each in self._keys if all(f" {word}" in f" {each.description.lower()}" for word in words)]
        self._found = [*self._commands(typed.strip().lower()), *named]
        self._rows.place(0, len(self._found))

    def _draw(self, start: int, stop: int, width: int) -> list[Line]:
        return [
            fit([Piece(each.description)], width, [Piece(f"{each.key_display or ''} ", "accent")])
            for each in self._found[start:stop]
        ]
