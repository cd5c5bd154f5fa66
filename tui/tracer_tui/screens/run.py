"""One run: what the keys do."""

import asyncio
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from textual.binding import Binding

from tracer.analysis.detail import value_of
from tracer.errors import TracerError
from tracer.model import Run
from tracer.text import plural, storable
from tracer_tui.keys import bindings
from tracer_tui.screens.run_base import RunPanes
from tracer_tui.screens.run_keys import RUN_KEYS
from tracer_tui.screens.runs import RunList
from tracer_tui.screens.view import Hint
from tracer_tui.widgets.inspector import TABS

_PLACE = re.compile(r"(?:go to )?(s|step|t|turn)? *(\d{1,9})")


class RunScreen(RunPanes):
    KEYS = RUN_KEYS
    BINDINGS: ClassVar = bindings(RUN_KEYS)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._trail: list[tuple[int, str | None]] = []
        """Where each jump to a source came from."""
        self._matches: list[int] = []

    def hints(self) -> Iterator[Hint]:
        timeline = self.timeline
        if self.searched:
            yield from [
                ("n N", f"match {bisect_right(self._matches, timeline.step)}/{len(self._matches)}"),
                ("Esc", "end search"),
            ]
        if self._trail:
            yield "d", "back"
        if self.detail.active:
            yield from [("j k", "scroll"), ("Esc", "timeline")]
        elif self.finding_rows.active:
            yield from [("j k", "choose"), ("Esc", "timeline"), ("i", "dismiss")]
        elif self._enterable():
            yield "Enter", "sub-agent"
        elif fold := timeline.outline.fold(timeline.step):
            yield "Enter", "unfold" if timeline.outline.shut_fold(fold.first) else "fold"
        if self.troubled and not timeline.faults:
            yield "]", "sub-agent's finding"
        if found := self.detail.leads():
            yield "u", found[self.lead % len(found)].about
        elif found is None:
            yield "u", "source"
        if self.run.status == "running" and not self.following:
            yield "F", "follow"
        if {*timeline.faults[:1], *timeline.faults[-1:]} - {timeline.step}:
            yield "]", "next finding"
        if self.finding and self.finding.is_fault:
            yield "m", "make test"
        if found and len(found) > 1:
            yield "→", "other source"
        yield from [] if self.searched else [("n", "turn")]
        yield from [("L", "ledger"), ("Tab", "pane"), ("/", "search")]
        if len(self.app.screen_stack) > 1 and timeline.active and not self.searched:
            yield "Esc", "back"
        yield from [("!", "findings"), ("=", "compare"), ("y", "copy"), ("x", "export"), (":", "commands")]

    def commands(self, typed: str) -> Iterable[Binding]:
        if not (place := _PLACE.fullmatch(typed)):
            return []
        kind, number = place[1][0] if place[1] else "st", int(place[2])
        both = {"s": Binding("", f"jump({number})", f"Go to step {number}")}
        both["t"] = Binding("", f"turn({number})", f"Go to turn {number}")
        return [both[letter] for letter in kind]

    def action_step(self, direction: int) -> None:
        self.go(self.timeline.step + direction)

    def action_seek(self, direction: int, what: str) -> None:
        kinds = {"error": (), "turn": ("turn",)}.get(what, (what,))
        found = self.run.steps.seek(self.timeline.step + direction, direction, kinds=kinds, failed=what == "error")
        if found is None:
            self.say(f"There is no {'later' if direction > 0 else 'earlier'} {what}.")
        else:
            self.go(found)

    def action_next(self, direction: int) -> None:
        if self.searched:
            self._cycle(self._matches, direction, "match")
        else:
            self.action_seek(direction, "turn")

    async def action_finding(self, direction: int) -> None:
        steps = sorted(set(self.timeline.faults))
        if not steps and self.troubled:
            await self.app.push_screen(RunScreen(self.library, self.troubled[0 if direction > 0 else -1].id))
            return
        if not steps:
            notes = " ! lists its notes." * bool(self.run.findings)
            self.say("The rules are still checking." if self.checking else f"This run has no error or warning.{notes}")
            return
        self.detail.tab = TABS[0]
        self._cycle(steps, direction, "finding")

    def action_turn(self, number: int) -> None:
        found = self.run.steps.seek(0, kinds=("turn",), turn=number)
        if found is None:
            raise TracerError(f"There is no turn {number}: this run has {plural(self.run.turn_count, 'turn')}.")
        self.go(found)

    def action_jump(self, step: int, value: str | None = None) -> None:
        if not 0 <= step < len(self.run.steps):
            raise TracerError(f"There is no step {step}: the last is {len(self.run.steps) - 1}.")
        self._trail.append((self.timeline.step, self.value))
        self.detail.tab = TABS[0]
        self.go(step, value or next((lead.value for lead in self.detail.leads() or () if lead.step == step), None))

    def action_up(self) -> None:
        found = self.detail.leads()
        if found is None:
            self.say("Reading the run up to here…")
            self.detail.sources.insist(self.action_up)
        elif found:
            lead = found[self.lead % len(found)]
            self.say("")
            self.action_jump(lead.step, lead.value)
        else:
            self.say("Nothing here has an earlier source.")

    def action_down(self) -> None:
        if self._trail:
            self.go(*self._trail.pop())
        else:
            self.say("d comes back from a jump that u made.")

    def action_lead(self, direction: int) -> None:
        self.lead += direction
        if found := self.detail.leads():
            value = found[self.lead % len(found)].value
            self.detail.inspect(re.compile(re.escape(value), re.IGNORECASE) if value else None)
        self.key_bar.refresh()

    def action_breakpoint(self) -> None:
        self.timeline.breakpoints ^= {self.timeline.step}
        self.timeline.refresh()

    def action_continue(self) -> None:
        stops = self.timeline.breakpoints | set(self.timeline.faults)
        stop = min((step for step in stops if step > self.timeline.step), default=None)
        self.go(len(self.run.steps) - 1 if stop is None else stop)
        if stop is None:
            self.say("No later breakpoint or finding: this is the last step.")

    def action_follow(self) -> None:
        if self.following:
            self.go(self.timeline.step)
        else:
            self.follow()

    async def action_open(self) -> None:
        timeline = self.timeline
        fold = timeline.outline.fold(timeline.step)
        if self.finding_rows.active:
            self.activate(timeline)
        elif timeline.active and (child := self._enterable()):
            await self.app.push_screen(RunScreen(self.library, child.id))
        elif timeline.active and fold:
            timeline.toggle(fold)
            self.go(fold.finding.step)
        else:
            self.action_zoom()

    async def action_back(self) -> None:
        if not self.timeline.active:
            self.activate(self.timeline)
        elif self.searched:
            self._found(None, [])
        elif len(self.app.screen_stack) > 1:
            self.app.pop_screen()
        else:
            await self.app.push_screen(RunList(self.library))

    def action_tab(self, tab: str) -> None:
        self.detail.tab = tab
        self.detail.inspect(self.searched)

    def action_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self.activate(self.detail if self.zoomed else self.timeline)

    def action_findings(self) -> None:
        self.activate(self.timeline if self.finding_rows.active else self.finding_rows)
        if self.finding_rows.active:
            self.detail.tab = TABS[0]
            self.finding_rows.move(0)

    async def action_children(self) -> None:
        if not self.library.children(self.run.id):
            raise TracerError("This run started no sub-agent.")
        await self.app.push_screen(RunList(self.library, f"parent:{self.run.id}"))

    async def action_compare(self) -> None:
        await self.app.push_screen(RunList(self.library, marked=self.run.id))

    async def action_ledger(self) -> None:
        from tracer_tui.screens.ledger import LedgerScreen

        await self.app.push_screen(LedgerScreen(self.library, self.run, self.action_jump))

    async def action_search(self) -> None:
        await self.ask("/", self._search, "Any text in this run, whatever its case.")

    def action_copy(self) -> None:
        text = self.value or self._text()
        self.app.copy_to_clipboard(storable(text))
        self.say(f"Copied {plural(len(text), 'character')}.")

    def action_outside(self, program: str) -> None:
        from tracer_tui.outputs import open_outside

        open_outside(self.app, self._text(), program)

    def action_make_test(self) -> None:
        from tracer_tui.outputs import write_test

        later = [each for each in self.faults if each.step >= self.timeline.step]
        chosen = self.finding if self.finding and self.finding.is_fault else next(iter(later or self.faults), None)
        self._write(lambda: write_test(self.run, self.library.descendants(self.run.id), chosen))

    def action_export(self, kind: str) -> None:
        from tracer_tui.outputs import export

        self._write(lambda: export(self.run, self.library.descendants(self.run.id), kind))

    def action_dismiss_finding(self) -> None:
        if (finding := self.finding) is None:
            raise TracerError("There is no finding at this step.")
        if self.library.file:
            raise TracerError("Only a stored run can keep a dismissal. Use `tracer import` first.")
        self.library.store.dismiss(self.run.id, finding.key, not finding.dismissed)
        self.reload()
        self.say(f"Restored {finding.rule}." if finding.dismissed else f"Dismissed {finding.rule}. i restores it.")

    def _write(self, work: Callable[[], str]) -> None:
        async def write() -> None:
            with self.reporting():
                self.say(await asyncio.to_thread(work))  # quitting waits for this, so no file is left half written

        self.say("Writing…")
        self.run_worker(write(), group="write")

    def _text(self) -> str:
        if not self.timeline.count:
            raise TracerError("This run has no step yet.")
        if self.detail.tab == TABS[0]:
            return value_of(self.detail.step)
        sections = list(self.detail.sections())
        return sections[0].text if len(sections) == 1 else "\n\n".join(f"{s.title}\n{s.text}".strip() for s in sections)

    def _enterable(self) -> Run | None:
        """The sub-agent of the step under the cursor. On a shut fold, Enter unfolds first."""
        step = self.timeline.step
        return None if self.timeline.outline.shut_fold(step) else self.timeline.sub_agent(step)

    def _cycle(self, steps: Sequence[int], direction: int, noun: str) -> None:
        here = self.timeline.step
        place = bisect_right(steps, here) if direction > 0 else bisect_left(steps, here) - 1
        self.go(steps[place % len(steps)])
        if len(steps) > 1 and not 0 <= place < len(steps):
            self.say(f"Back at the {'first' if direction > 0 else 'last'} {noun}.")

    def _search(self, text: str) -> None:
        from tracer.store.search import find

        def found(steps: list[int]) -> None:
            self.say("" if steps else f"Nothing in this run holds “{text}”.")
            self._found(re.compile(re.escape(text), re.IGNORECASE) if steps else None, steps)

        if text:
            self.say("Searching…")
            self.later("search", lambda: list(find(self.run, text)), found)

    def _found(self, pattern: re.Pattern[str] | None, steps: list[int]) -> None:
        self.searched, self._matches, self.timeline.matches = pattern, steps, set(steps)
        self.go(steps[bisect_left(steps, self.timeline.step) % len(steps)] if steps else self.timeline.step)
