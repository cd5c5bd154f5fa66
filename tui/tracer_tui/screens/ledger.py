"""The context ledger as a chart: a bar for each turn, and the results that cost most to carry."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, ClassVar

from textual.app import ComposeResult

from tracer.analysis.ledger import PARTS, Ledger, ResultEntry, TurnEntry, ledger
from tracer.errors import TracerError
from tracer.model import Run
from tracer.text import dollars
from tracer_tui.figures import short
from tracer_tui.keys import Keys, bindings, both_ways, key
from tracer_tui.library import Library
from tracer_tui.line import GAP, Line, Piece, cell, fit, joined
from tracer_tui.screens.view import Hint, View
from tracer_tui.widgets.pane import Rows

# Each part has its own pattern, so the chart needs no colour.
_FILLS = {
    "system": ("░", "literal"),
    "tools": ("▒", "key"),
    "messages": ("▓", "accent"),
    "results": ("█", "warning"),
    "unseen": ("·", "quiet"),
}
Columns = dict[str, Callable[[Any], str]]
_UNKNOWN = "unknown"
_COLUMN_WIDTH = 9
_TURN_COLUMNS: Columns = {
    "tokens": lambda turn: "~" * turn.estimated + short(turn.total),
    "window": lambda turn: f"{turn.total / turn.window:.0%}" if turn.window else _UNKNOWN,
    "cached": lambda turn: (
        "↯ break" if turn.cache_break else _UNKNOWN if turn.cache_read is None else short(turn.cache_read)
    ),
    "so far": lambda turn: dollars(turn.running_cost_usd),
}
_RESULT_COLUMNS: Columns = {
    "step": lambda result: str(result.step),
    "tokens": lambda result: f"~{short(result.tokens)}",
    "turns": lambda result: str(result.turns_carried),
    "carried": lambda result: f"~{short(result.carried_tokens)}",
    "cost": lambda result: _UNKNOWN if result.cost_usd is None else f"~{dollars(result.cost_usd)}",
}


class LedgerScreen(View):
    OVERLAY = True
    KEYS: ClassVar[Keys] = {
        "Ledger": [
            key("enter", "open", "Go to the biggest result"),
            key("t", "turn", "Go to the turn"),
            *both_ways("]", "[", "cache_break({})", "cache break"),
        ]
    }
    BINDINGS: ClassVar = bindings(KEYS)

    def __init__(self, library: Library, run: Run, jump: Callable[[int], object]) -> None:
        super().__init__(library)
        self._run, self._jump = run, jump
        self.turns = Rows("Context by turn", self._turn_lines, self._moved, columns=self._turn_head, id="turns")
        self.results = Rows(
            "Results that cost most to carry", self._result_lines, columns=self._result_head, id="results"
        )
        self.turns.empty = self.results.empty = "Adding up…"
        self.panes = [self.turns, self.results]
        self._turns: list[TurnEntry] = []
        self._results: list[ResultEntry] = []
        self._turn_columns, self._result_columns = _TURN_COLUMNS, _RESULT_COLUMNS
        self._scale = 1

    def body(self) -> ComposeResult:
        yield from self.panes

    def on_mount(self) -> None:
        self.later("ledger", lambda: ledger(self._run), self._show)

    def banner(self, width: int) -> list[tuple[Line, Line]]:
        title = [Piece("Ledger", "strong"), GAP, Piece(self._run.name)]
        if not self._turns:
            return [(title, []), ([], []), ([], [])]
        entry = self._turns[self.turns.cursor]
        legend = [Piece(f"turn {entry.turn}", "strong")]
        for part, (fill, ink) in _FILLS.items():
            if getattr(entry, part):
                legend += [GAP, Piece(fill, ink), Piece(f" {part} ", "quiet"), Piece(f"~{short(getattr(entry, part))}")]
        if lost := entry.cache_break:
            third = [Piece(f"↯ cache break: {lost.change}; {lost.lost_tokens:,} tokens lost", "warning")]
        else:
            third = joined(Piece(fact, "quiet") for fact in self._facts(entry))
        unknown = [name.replace("so far", "cost") for name in _TURN_COLUMNS if name not in self._turn_columns]
        total = f"unknown: {', '.join(unknown)}" if unknown else f"total {dollars(self._run.usage.cost_usd)}"
        return [(title, [Piece(total, "quiet")]), (legend, []), (third, [])]

    def _facts(self, entry: TurnEntry) -> Iterator[str]:
        if entry.biggest_step is not None:
            for row in self._run.steps.rows(entry.biggest_step, entry.biggest_step + 1):
                yield f"biggest result: {row.label}, step {row.step}"
        if entry.cost_usd is not None:
            yield f"this turn: {dollars(entry.cost_usd)}"
        if entry.cache_write:
            yield f"written to cache: {entry.cache_write:,}"

    def hints(self) -> Iterable[Hint]:
        breaks = [("]", "cache break")] if any(entry.cache_break for entry in self._turns) else []
        if self.results.active:
            return [("Enter", "go to the result"), ("Tab", "turns"), ("Esc", "back")]
        return [("Enter", "biggest result"), ("t", "go to the turn"), ("Tab", "results"), *breaks, ("Esc", "back")]

    def action_open(self) -> None:
        if self.pane.total():
            on_result = self.results.active
            step = self._results[self.results.cursor].step if on_result else self._turns[self.turns.cursor].biggest_step
            if step is None:
                raise TracerError("The context of this turn holds no result.")
            self._leave_for(step)

    def action_turn(self) -> None:
        if self._turns:
            self._leave_for(self._turns[self.turns.cursor].step)

    def action_slice(self, index: int, part: str) -> None:
        self.activate(self.turns)
        self.turns.select(index)
        if part == "results":
            self.action_open()

    def action_cache_break(self, direction: int) -> None:
        places = range(self.turns.cursor + direction, len(self._turns) if direction > 0 else -1, direction)
        found = next((place for place in places if self._turns[place].cache_break), None)
        if found is None:
            raise TracerError(f"There is no {'later' if direction > 0 else 'earlier'} cache break.")
        self.turns.select(found)

    def _leave_for(self, step: int) -> None:
        self.app.pop_screen()
        self._jump(step)

    def _moved(self, _index: int) -> None:
        self.top.refresh()

    def _show(self, found: Ledger) -> None:
        self._turns = found.turns
        self._results = sorted(found.results, key=lambda entry: (-entry.carried_tokens, -entry.tokens))
        self.turns.empty, self.results.empty = "This run has no turns.", "This run has no results."
        self._turn_columns = _known(_TURN_COLUMNS, found.turns)
        self._result_columns = _known(_RESULT_COLUMNS, found.results)
        self.results.place(0, len(self._results))
        peak = max(range(len(found.turns)), key=lambda place: found.turns[place].total, default=0)
        self.turns.place(peak, len(found.turns))
        self.shrink_to(self.turns, self.turns)
        if found.turns:
            most, window = found.turns[peak].total, found.turns[peak].window
            # Against the whole window, a short run would be no bar at all.
            self._scale = max(most, window if window and most * 4 >= window else 1)
            scale = "the window" if self._scale == window else f"{short(most)} tokens"
            of = f" of a {short(window)} window" if window and self._scale != window else ""
            self.turns.corner = [Piece(f"full width is {scale}{of}", "quiet")]
        self.top.refresh()
        self.key_bar.refresh()

    def _turn_head(self, width: int) -> Line:
        return fit(cell("turn", 5, "quiet", right=True), width, _cells(self._turn_columns))

    def _turn_lines(self, start: int, stop: int, width: int) -> list[Line]:
        room = max(1, width - 8 - _COLUMN_WIDTH * len(self._turn_columns))
        lines = []
        for index, entry in enumerate(self._turns[start:stop], start):
            ends = [round(end * room / self._scale) for end in accumulate(getattr(entry, part) for part in PARTS)]
            bar = [
                Piece(_FILLS[part][0] * (end - begin), _FILLS[part][1], f"slice({index}, {part!r})")
                for part, begin, end in zip(PARTS, [0, *ends], ends, strict=False)
            ]
            left = [*cell(str(entry.turn), 5, right=True), Piece(" "), *(bar if ends[-1] else [Piece("▏", "quiet")])]
            lines.append(fit(left, width, _cells(text(entry) for text in self._turn_columns.values())))
        return lines

    def _result_head(self, width: int) -> Line:
        return fit([Piece("tool", "quiet")], width, _cells(self._result_columns))

    def _result_lines(self, start: int, stop: int, width: int) -> list[Line]:
        lines = []
        for entry in self._results[start:stop]:
            summary = "".join(row.summary for row in self._run.steps.rows(entry.step, entry.step + 1))
            left = [Piece(entry.name or _UNKNOWN, "key"), Piece(f" {summary}", "quiet")]
            lines.append(fit(left, width, _cells(text(entry) for text in self._result_columns.values())))
        return lines


def _known(columns: Columns, entries: Sequence[object]) -> Columns:
    return {name: text for name, text in columns.items() if any(text(entry) != _UNKNOWN for entry in entries)}


def _cells(texts: Iterable[str]) -> Line:
    return [Piece(text.rjust(_COLUMN_WIDTH), "warning" if text.startswith("↯") else "quiet") for text in texts]
