from collections import deque
from dataclasses import dataclass
from typing import Any, ClassVar

from tracer.analysis.cost import context_window
from tracer.analysis.ledger_context import Context
from tracer.analysis.repeats import steady
from tracer.model import Evidence, Finding, Result, Setup, Status, Turn, has_media
from tracer.rules._calls import Calls, shown
from tracer.rules.base import Rule
from tracer.rules.checker import Checker
from tracer.text import dollars, plural

# Looking a window up is slow, so it waits until the run would strain a window of this size.
_SMALL_WINDOW = 32_000
_LEAST_BULK = 1000
_EDGE = 120
_PILE_WITHOUT_WINDOW = 100_000
_REFRESHED_PER_TURN = 4
_SHORTEN = "Make the tool return less: filter or page its output, or cut it and say how to ask for the rest."


@dataclass(slots=True)
class _Flood:
    finding: Finding
    steps: list[int]
    """The results whose cost it reports."""


class ContextFlood(Rule):
    """Tool output that crowds the rest out of the context.

    ## What it flags

    - One result of 25,000 tokens, or of a tenth of the model's context window.
    - One result of 8,000 tokens that is most of the context.
    - The same bulky result in the context three times or more.
    - Results that pile up until they are half of a prompt that fills 60% of the window.
    - As a note: tool definitions that fill a tenth of the window.

    A finding about results gives what carrying them cost over the rest of the run. Sizes are estimates, at four bytes
    a token. A share of the window counts only from 3,200 tokens on, unless you set `window`. Where the window is
    unknown, results pile up at 100,000 tokens.

    ## Why it matters

    A result is sent again with every later turn, so you pay for it many times. It also buries the instructions and
    facts that the model needs, and brings on compaction or a request that no longer fits.

    ## Example

        find_customers(query="")  ->  all 2,400 customers, about 60,000 tokens

    ## How to fix it

    Give the tool filters and a page size, return only the fields that the model uses, and cut long output with a
    line that says how to get the rest. Clear old results from the history. `tracer show RUN --ledger` shows what
    fills each turn.

    ## Options

    - `result_tokens`: a result of this size is always a flood.
    - `dominant_tokens`: a result of this size is a flood when it is most of the context.
    - `window_share`: the share of the window that one result, or the tool definitions, may fill.
    - `repeated_tokens`: how many tokens the extra copies of a result may add up to.
    - `full_share`: the share of the window from which results count as piling up.
    - `window`: the context window in tokens; 0 looks it up by the model's name.
    """

    name = "context-flood"
    defaults: ClassVar[dict[str, Any]] = {
        "result_tokens": 25_000,
        "dominant_tokens": 8000,
        "window_share": 0.1,
        "repeated_tokens": 4000,
        "full_share": 0.6,
        "window": 0,
    }

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.context, self.calls = checker.shared(Context), checker.shared(Calls)
        self.floods: deque[_Flood] = deque()
        self.by_text: dict[int, _Flood] = {}
        self.copies: dict[int, deque[Result]] = {}
        self.flagged: dict[int, int] = {}
        """The sizes of reported results that are still in the context, by step."""
        self.flagged_tokens = 0
        self.new_setup: Setup | None = None
        self.pile = self.last_results = 0
        """The tokens of results when a pile was reported, and at the last turn."""
        share = self.options["window_share"] * (self.options["window"] or _SMALL_WINDOW)
        self.least_tokens = min(_LEAST_BULK, self.options["result_tokens"], self.options["dominant_tokens"], share)

    def on_setup(self, setup: Setup) -> None:
        self.new_setup = setup

    def on_result(self, result: Result) -> None:
        if result.tokens < self.least_tokens or result.context:
            return
        text = _fingerprint(result)
        if flood := self.by_text.get(text):
            flood.steps.append(result.index)
            flood.finding.calls.append(result.call)
            self._mark(result)
            self.revised(flood.finding)
        elif why := self._too_big(result.tokens):
            message = f"{result.name or 'A tool'} returned about {result.tokens:,} tokens{why}"
            self.by_text[text] = self._open([result], result, message, _SHORTEN)
        elif result.tokens >= _LEAST_BULK:
            self._count_copy(result, text)

    def on_turn(self, turn: Turn) -> None:
        if self.new_setup is not None:
            self._check_definitions(self.new_setup)
            self.new_setup = None
        self._check_pile(turn)
        if self.checker.is_followed:
            for _ in range(min(len(self.floods), _REFRESHED_PER_TURN)):
                self.floods.rotate()
                if len(self.floods[0].steps) <= _REFRESHED_PER_TURN:
                    self._price(self.floods[0])

    def on_end(self, status: Status) -> None:
        for flood in self.floods:
            self._price(flood)

    def _window_filled(self, tokens: int, share: float) -> int | None:
        """The window, if the tokens fill that share of it."""
        window: int | None = self.options["window"]
        if not window and tokens >= share * _SMALL_WINDOW:
            window = context_window(self.context.model)
        return window if window and tokens >= share * window else None

    def _too_big(self, tokens: int) -> str | None:
        share = tokens / self.context.total
        if tokens >= self.options["result_tokens"] or (tokens >= self.options["dominant_tokens"] and share > 0.5):
            return f", {share:.0%} of the context."
        if window := self._window_filled(tokens, self.options["window_share"]):
            return f", {tokens / window:.0%} of the {window:,}-token window."
        return None

    def _count_copy(self, result: Result, text: int) -> None:
        copies = self.copies.setdefault(text, deque())
        copies.append(result)
        while not self.context.holds(copies[0].index):
            copies.popleft()
        if len(copies) >= 3 and (len(copies) - 1) * result.tokens >= self.options["repeated_tokens"]:
            message = f"{result.name or 'A tool'} returned the same {result.tokens:,} tokens or so again and again."
            fix = "When a result has not changed, return a line that says so in place of another copy."
            self.by_text[text] = self._open(list(copies), result, message, fix)
            del self.copies[text]

    def _open(self, results: list[Result], at: Result, message: str, fix: str) -> _Flood:
        call = self.calls.by_step.get(at.call_step)
        evidence = [Evidence(text=shown(call), step=call.index)] if call else []
        if results[0] is not at:
            evidence.append(Evidence(text="The first copy is still in the context.", step=results[0].index))
        evidence.append(Evidence(text="No turn has carried it yet."))
        finding = self.report(at, message, fix, calls=[result.call for result in results], evidence=evidence)
        for result in results:
            self._mark(result)
        self.floods.append(_Flood(finding, [result.index for result in results]))
        return self.floods[-1]

    def _mark(self, result: Result) -> None:
        self.flagged[result.index] = result.tokens
        self.flagged_tokens += result.tokens

    def _price(self, flood: _Flood) -> None:
        carried = [self.context.carried(step) for step in flood.steps]
        if turns := max(each.turns for each in carried):
            costs = [each.cost_usd for each in carried if each.cost_usd is not None]
            cost = f"about {dollars(sum(costs))}" if len(costs) == len(carried) else "cost unknown"
            what = f"Carrying {len(carried):,} results" if len(carried) > 1 else "Carrying it"
            tokens = sum(each.tokens for each in carried)
            text = f"{what} through {plural(turns, 'turn')} took about {tokens:,} input tokens ({cost})."
            flood.finding.evidence[-1] = Evidence(text=text)
            self.revised(flood.finding, quietly=True)

    def _check_pile(self, turn: Turn) -> None:
        prompt = self.context.prompts[-1]
        if prompt.results < self.last_results:
            self.flagged = {step: size for step, size in self.flagged.items() if self.context.holds(step)}
            self.flagged_tokens = sum(self.flagged.values())
        self.last_results = prompt.results
        if prompt.results * 2 < self.pile:
            self.pile = 0
        # A pile that is mostly floods has been reported already.
        if self.pile or self.flagged_tokens * 2 > prompt.results:
            return
        if (results := round(prompt.results * min(prompt.scale, 1.5))) * 2 < prompt.total:
            return
        if window := self._window_filled(prompt.total, self.options["full_share"]):
            where = f"a prompt of {prompt.total:,}, against a window of {window:,}"
        elif results >= _PILE_WITHOUT_WINDOW and not (self.options["window"] or context_window(self.context.model)):
            where = f"a prompt of {prompt.total:,}"
        else:
            return
        self.pile = prompt.results
        steps = self.context.results()
        evidence = [
            Evidence(text=f"One of the largest: about {self.context.stays[step].tokens:,} tokens.", step=step)
            for step in steps[:3]
        ]
        finding = self.report(
            turn,
            f"{plural(len(steps), 'result')} have piled up to about {results:,} tokens, in {where}.",
            "Clear or summarise old results before the window fills, or hand bulky work to a sub-agent.",
            evidence=[*evidence, Evidence(text="")],
        )
        self.floods.append(_Flood(finding, steps))
        self._price(self.floods[-1])

    def _check_definitions(self, setup: Setup) -> None:
        tokens = self.context.size["tools"]
        if window := self._window_filled(tokens, self.options["window_share"]):
            self.report(
                setup,
                f"The tool definitions take about {tokens:,} tokens, {tokens / window:.0%} of the window, every turn.",
                "Offer only the tools that this task needs, or load the rest on demand (`defer_loading`).",
                severity="note",
                group="definitions",
            )


def _fingerprint(result: Result) -> int:
    """The same for copies that differ only in a clock at either end."""
    text = repr(result.content) if has_media(result.content) else result.text
    return hash((steady(text[:_EDGE]), text[_EDGE:-_EDGE], steady(text[-_EDGE:])))
