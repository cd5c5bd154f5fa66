"""The run screen's panes, and keeping them in step with the cursor and the database."""

import re

from textual import events

from tracer.analysis.detail_run import first_fault, opening_step
from tracer.analysis.timeline import SEVERITY_GLYPHS
from tracer.model import Finding, Run
from tracer.text import one_line, plural
from tracer_tui import figures
from tracer_tui.library import Library
from tracer_tui.line import GAP, Line, Piece, cell, width_of
from tracer_tui.screens.view import View
from tracer_tui.widgets.inspector import Inspector
from tracer_tui.widgets.pane import Pane, Rows
from tracer_tui.widgets.timeline import Timeline

_ROOM_FOR_FINDINGS = (120, 26)
_FINDINGS_SHOWN = 10


class RunPanes(View):
    detail: Inspector

    def __init__(
        self, library: Library, run_id: str, step: int | None = None, highlight: re.Pattern[str] | None = None
    ) -> None:
        super().__init__(library)
        self.run = library.store.load(run_id)
        self.timeline = Timeline(self.run, self.go)
        self.detail = Inspector(self.timeline, self._traced)
        self.finding_rows = Rows("Findings", self._finding_lines, self._finding_chosen, id="findings")
        self.panes = [self.timeline, self.finding_rows, self.detail]
        self.following = self.run.status == "running" and step is None
        self.zoomed = False
        self.searched: re.Pattern[str] | None = None
        self.value: str | None = None
        """The value that a jump came to see."""
        self.lead = 0
        self.checking = False
        self._untouched = step is None
        self._take(self.run)
        self._show(self._first_step() if step is None else step, highlight)

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.run.findings if finding.is_fault]

    @property
    def finding(self) -> Finding | None:
        """The one that the user is looking at."""
        if self.finding_rows.active and self.run.findings:
            return self.run.findings[self.finding_rows.cursor]
        return next(iter(self.timeline.findings.get(self.timeline.step, ())), None)

    def on_mount(self) -> None:
        self._share_room()
        self.call_after_refresh(self._check)

    def on_resize(self, event: events.Resize) -> None:
        self._share_room()

    def go(self, step: int, value: str | None = None) -> None:
        """A move that the user made."""
        if self.following:
            self.following = False
            self.top.refresh()
        self._untouched, self.value = False, value
        self._show(step, re.compile(re.escape(value), re.IGNORECASE) if value else self.searched)

    def follow(self) -> None:
        self.following = True
        self._show(len(self.run.steps) - 1, self.searched)
        self.top.refresh()

    def reload(self) -> None:
        if self.library.store.step_count(self.run.id) is None:
            if self.app.screen is self and len(self.app.screen_stack) > 1:
                self.app.pop_screen()
            self.tracer.view.say(f"The run {self.run.name} is no longer in the database.", "warning")
            return
        self.update(self.library.store.load(self.run.id))

    def update(self, run: Run) -> None:
        old, known = self.run, {finding.key for finding in self.faults}
        if (len(old.steps), old.findings, old.status) == (len(run.steps), run.findings, run.status):
            if self._find_sub_agents():
                self.timeline.refresh()
            return
        self._take(run)
        if self.following:
            self.follow()
            self.following = run.status == "running"
        else:
            self.detail.renew()
        if new := [finding for finding in self.faults if finding.key not in known]:
            self.say(
                f"New: {SEVERITY_GLYPHS[new[-1].severity]} {new[-1].rule} at turn {new[-1].turn}. ] goes there.",
                new[-1].severity,
            )
        self._share_room()
        self.top.refresh()

    def _share_room(self) -> None:
        """A large terminal has room for the findings below the timeline. In a small one they take its place."""
        width, height = self.app.size
        roomy = width >= _ROOM_FOR_FINDINGS[0] and height >= _ROOM_FOR_FINDINGS[1]
        rows = self.finding_rows
        rows.display = rows.active or (roomy and bool(rows.count))
        rows.styles.height = 2 + min(rows.count or 1, _FINDINGS_SHOWN) if roomy else "1fr"
        self.timeline.display = roomy or not rows.active
        self.side.display = not self.zoomed

    def activate(self, chosen: Pane) -> None:
        super().activate(chosen)
        self.zoomed &= chosen is self.detail
        self._share_room()

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        run = self.run
        state = [GAP, figures.status(run.status), Piece(" · following" * self.following, "accent"), GAP]
        state += [Piece("checking…", "quiet")] if self.checking else figures.finding_counts(run)
        if self.troubled:
            state += [GAP, Piece(f"↳ findings in {plural(len(self.troubled), 'sub-agent')}", "warning", "children")]
        name = figures.run_name(("↳ " if run.parent else "") + run.name, max(12, width - width_of(state)))
        first, second = [Piece(name, "strong"), *state], figures.totals(run)
        if self.sub_agents:
            second += [Piece(" · ", "faint"), Piece(plural(len(self.sub_agents), "sub-agent"), "accent", "children")]

        def beside(line: Line, text: str) -> tuple[Line, Line]:
            return line, [Piece(text, "quiet")] if width_of(line) + len(text) + 2 <= width else []

        return [beside(first, run.id), beside(second, run.model or "model unknown")]

    def _take(self, run: Run) -> None:
        self.run = run
        self.timeline.load(run)
        self._finding_places = {finding.key: place for place, finding in enumerate(run.findings)}
        self.finding_rows.empty = "The rules found nothing in this run."
        self.finding_rows.place(self.finding_rows.cursor, len(run.findings), reveal=False)
        self._find_sub_agents()

    def _find_sub_agents(self) -> bool:
        self.sub_agents = self.library.children(self.run.id, side=False)
        self.troubled = [child for child in self.sub_agents if first_fault(child)]
        self.timeline.sub_agents = {child.parent_call: child for child in self.sub_agents if child.parent_call}
        return bool(self.sub_agents)

    def _show(self, step: int, highlight: re.Pattern[str] | None) -> None:
        self.timeline.show(step)
        self.lead = 0
        self.detail.inspect(highlight)
        self.key_bar.refresh()
        if not self.finding_rows.active and (finding := self.finding):
            self.finding_rows.place(self._finding_places[finding.key])

    def _first_step(self) -> int:
        return len(self.run.steps) - 1 if self.following else opening_step(self.run)

    def _check(self) -> None:
        def checked(findings: list[Finding]) -> None:
            self.checking = False
            self.update(self.library.store.load(self.run.id).model_copy(update={"findings": findings}))
            self.top.refresh()
            if self._untouched:
                self.say("")
                self._show(self._first_step(), None)

        with self.reporting():
            if self.library.stale(self.run.id):
                self.checking = True
                self.top.refresh()
                self.later("check", lambda: self.library.recheck(self.run.id), checked)

    def _traced(self) -> None:
        self.detail.renew()
        self.key_bar.refresh()

    def _finding_chosen(self, index: int) -> None:
        self.go(self.run.findings[index].step)

    def _finding_lines(self, start: int, stop: int, width: int) -> list[Line]:
        findings = self.run.findings[start:stop]
        rule_width = max(len(finding.rule) for finding in findings) + 2
        turn_width = len(f"turn {findings[-1].turn}")
        return [
            [
                *cell(
                    f"{SEVERITY_GLYPHS[each.severity]} {each.rule}",
                    rule_width,
                    "quiet" if each.dismissed else each.severity,
                ),
                GAP,
                *cell(f"turn {each.turn}", turn_width, "quiet"),
                GAP,
                Piece(
                    "(dismissed) " * each.dismissed + one_line(each.message, width), "" if each.is_fault else "quiet"
                ),
            ]
            for each in findings
        ]
