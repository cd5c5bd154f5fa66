"""The detail pane of a run: one step, seen in one of five ways."""

import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import TYPE_CHECKING

from tracer.analysis.detail import Section, detail, heading, raw, tool_sections
from tracer.analysis.detail_sources import Lead, leads
from tracer.errors import TracerError
from tracer.model import Step
from tracer_tui.background import in_thread
from tracer_tui.line import Line, Piece, width_of
from tracer_tui.sources import Sources
from tracer_tui.widgets.page import Page
from tracer_tui.widgets.timeline import Timeline

if TYPE_CHECKING:
    from tracer.analysis.detail_context import Contexts

TABS = ("Step", "Context", "Changes", "Tools", "Raw")
_STEPS_AT_ONCE = 1000
"""A longer chain of requests is read behind the screen."""


class Inspector(Page):
    def __init__(self, timeline: Timeline, traced: Callable[[], object]) -> None:
        super().__init__("Step", "detail")
        self._timeline = timeline
        self.sources = Sources(timeline, traced)
        self.tab = TABS[0]
        self._contexts: Contexts | None = None
        self._chained = 0

    @property
    def step(self) -> Step:
        return self._timeline.run.steps[self._timeline.step]

    def inspect(self, highlight: re.Pattern[str] | None) -> None:
        self.show(self._of_tab, highlight)

    def leads(self) -> list[Lead] | None:
        """`None` while the run is still being read up to this step."""
        if not self._timeline.count:
            return []
        step = self.step
        origins = self.sources.origins(step)
        return None if origins is None else leads(step, origins, self._timeline.findings.get(step.index, ()))

    def head(self, width: int) -> list[Line]:
        self.heading = []
        for count, tab in enumerate(TABS, 1):
            action, chosen = f"tab({tab!r})", tab == self.tab
            ink = ("strong accent" if self.active else "strong") if chosen else "quiet"
            self.heading += [Piece("  " * (count > 1)), Piece(f"[{tab}]" if chosen else f"{count} {tab}", ink, action)]
        self.corner = []
        if self._timeline.count and self._timeline.run.steps.rows(self._timeline.step, self._timeline.step + 1):
            corner = [Piece(heading(self.step), "quiet")]
            self.corner = corner if width_of([*self.heading, *corner]) + 8 <= width else []
        return super().head(width)

    def _of_tab(self) -> Iterable[Section]:
        if not self._timeline.count:
            return []
        run, step = self._timeline.run, self.step
        if self.tab == "Step":
            return self._of_step(step)
        if self.tab == "Raw":
            return raw(run, step)
        from tracer.analysis.detail_context import Contexts, exchange_for

        exchange = exchange_for(run, step)
        if exchange is None:
            return [Section("", "This run has no request to a model.")]
        if self.tab == "Tools":
            return chain([Section("", f"The tools in force at turn {exchange.turn}.")], tool_sections(exchange.setup))
        contexts = self._contexts = self._contexts or Contexts()
        if exchange.index - self._chained > _STEPS_AT_ONCE:
            self.run_worker(
                self._chain(lambda: contexts.places(run, exchange.index), exchange.index),
                "chain",
                "chain",
                exclusive=True,
            )
            return [Section("", f"Reading the requests up to turn {exchange.turn:,}…")]
        self._chained = max(self._chained, exchange.index)
        return contexts.whole(run, exchange) if self.tab == "Context" else contexts.changes(run, exchange)

    def _of_step(self, step: Step) -> list[Section]:
        timeline = self._timeline
        return detail(
            timeline.run,
            step,
            findings=timeline.findings.get(step.index, ()),
            origins=self.sources.origins(step) or (),
            fold=timeline.outline.fold(step.index),
            child=timeline.sub_agent(step.index),
        )

    async def _chain(self, read: Callable[[], object], index: int) -> None:
        try:
            await in_thread(read)
        except TracerError:
            return
        self._chained = max(self._chained, index)
        self.renew()
