"""The stepper as a notebook widget."""

from typing import Any

import anywidget
import traitlets

from tracer.analysis.detail_run import opening_step
from tracer.model import Json, Step
from tracer.notebook.assets import script, styles
from tracer.notebook.displays import run_html, run_text
from tracer.notebook.inspector import Inspector
from tracer.text import one_line

_LARGEST_OPENING = 20_000
"""Tokens. A larger first step is not sent ahead, since a saved notebook may keep what is."""


class Stepper(anywidget.AnyWidget):
    """`step` is the selected step's number. Set it to move the stepper; observe it to follow the user."""

    _esm = script("widget")
    _css = styles()
    step = traitlets.Int(0).tag(sync=True)
    _opening = traitlets.Dict().tag(sync=True)

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        first = opening_step(inspector.run)
        super().__init__(step=first, _opening=self._first_screen(first))
        self.on_msg(self._reply)

    @property
    def selected(self) -> Step:
        """The selected step. Set it to a step, or to a finding to go to its step."""
        return self._inspector.run.steps[self.step]

    @selected.setter
    def selected(self, target: Any) -> None:
        self.step = target.index if isinstance(target, Step) else target.step

    def _repr_mimebundle_(self, **options: Any) -> tuple[Json, Json]:
        """Where no widget can run, the static summary shows."""
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        run = self._inspector.run
        return {**data, "text/html": run_html(run), "text/plain": run_text(run)}, metadata

    @traitlets.validate("step")
    def _within_the_run(self, proposal: Any) -> int:
        """A negative number counts from the end."""
        places = range(len(self._inspector.run.steps) or 1)
        if not -len(places) <= proposal["value"] < len(places):
            raise traitlets.TraitError(f"There is no step {proposal['value']}: this run has 0 to {places[-1]}.")
        return int(places[proposal["value"]])

    def _first_screen(self, step: int) -> Json:
        """Sent with the widget, so that it shows something while the kernel is busy with later cells."""
        inspector = self._inspector
        nearby = inspector.run.steps.rows(step, step + 8)
        is_small = nearby and sum(row.tokens for row in nearby) < _LARGEST_OPENING
        return {
            "overview": inspector.overview(step),
            "detail": inspector.detail(step, trace=False) if is_small else None,
        }

    def _reply(self, _: object, message: Json, __: object) -> None:
        try:
            reply = {"answer": self._inspector.answer(message["path"], message["question"], *message["values"])}
        except Exception as error:  # the front end is waiting, and is where the user will look
            reply = {"error": one_line(f"{type(error).__name__}: {error}", 300)}
        self.send({"id": message["id"], **reply})
        if message["question"] == "news" and not message["path"] and reply.get("answer"):
            self._opening = self._first_screen(self.step)  # for a view that opens later
