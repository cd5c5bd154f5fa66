"""The app: the theme, the stack of screens, and watching for what changes outside."""

import asyncio
import os
import time
from typing import TYPE_CHECKING, Any

from textual import events
from textual.app import App
from textual.screen import Screen

from tracer.errors import TracerError
from tracer_tui.background import in_thread
from tracer_tui.library import Library
from tracer_tui.screens.runs import RunList
from tracer_tui.screens.view import View
from tracer_tui.theme import DARK, LIGHT, PLAIN, textual_theme

if TYPE_CHECKING:
    from tracer.guard.pending import Pending

_POLL_SECONDS = 0.25
_RELOAD_SECONDS = 5
"""Ages grow and a dead recorder's lease runs out without any write."""
_PAUSE_SECONDS = 0.2


class TracerApp(App[None]):
    TITLE = "tracer"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012

    def __init__(self, library: Library, run_id: str | None = None) -> None:
        plain = bool(os.environ.get("NO_COLOR"))
        super().__init__(ansi_color=plain or None)
        self.library, self._first_run = library, run_id
        self.held: list[Pending] = []
        self.secrets: dict[str, str] = {}
        """By proxy. They are never written anywhere."""
        self._seen, self._reloaded_at = library.version(), time.monotonic()
        self._pressed_at = 0.0
        self._polling = asyncio.Lock()
        for name in (DARK, LIGHT):
            self.register_theme(textual_theme(name))
        self.theme = PLAIN if plain else LIGHT if os.environ.get("TRACER_THEME") == "light" else DARK

    def get_default_screen(self) -> Screen[Any]:
        if self._first_run is None:
            return RunList(self.library)
        from tracer_tui.screens.run import RunScreen

        return RunScreen(self.library, self._first_run)

    def on_ready(self) -> None:
        self.set_interval(_POLL_SECONDS, self.poll)
        self.run_worker(self._recheck(), group="recheck")
        if self.library.file is None:
            self.set_interval(_POLL_SECONDS * 2, self.poll_held)

    @property
    def view(self) -> View:
        """The screen in front, not counting overlays."""
        return next(screen for screen in reversed(self.screen_stack) if isinstance(screen, View))

    @property
    def busy(self) -> bool:
        """Whether the user is pressing keys, which background work should not slow down."""
        return time.monotonic() - self._pressed_at < _PAUSE_SECONDS

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and not event.is_forwarded:
            self._pressed_at = time.monotonic()
            self.view.say("")
        await super().on_event(event)

    async def run_action(self, *arguments: Any, **options: Any) -> bool:
        with self.view.reporting():
            return await super().run_action(*arguments, **options)
        return True

    def poll(self) -> None:
        if not self.is_running:
            return
        with self.view.reporting():
            version = self.library.version()
            if version != self._seen or time.monotonic() - self._reloaded_at > _RELOAD_SECONDS:
                self._seen, self._reloaded_at = version, time.monotonic()
                self.view.reload()

    async def poll_held(self) -> None:
        async with self._polling:  # an older answer must not overtake a newer one
            held = await in_thread(self.library.held)
        if self.is_running and held != self.held:
            known = {each.id for each in self.held}
            self.held = held
            self.view.held_changed()
            # Elsewhere the keys that release a call also step, and one meant for a run must never release it.
            if isinstance(self.screen, RunList) and any(each.id not in known for each in held):
                await self.action_held()

    async def action_held(self) -> None:
        from tracer_tui.screens.breakpoint import BreakpointScreen

        if not self.held:
            raise TracerError("No call is held. Start an agent with `tracer run --break step -- CMD`.")
        if not isinstance(self.view, BreakpointScreen):
            await self.push_screen(BreakpointScreen(self.library))

    def action_switch_theme(self) -> None:
        if self.theme == PLAIN:
            raise TracerError("NO_COLOR is set, so the terminal's own colours apply.")
        self.theme = LIGHT if self.theme == DARK else DARK

    async def _recheck(self) -> None:
        def wait_for_turn() -> None:
            while self.busy:
                time.sleep(_PAUSE_SECONDS)

        try:
            await in_thread(lambda: self.library.recheck_all(wait_for_turn))
        except TracerError as error:
            self.view.say(str(error), "error")
