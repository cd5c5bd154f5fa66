import re
from collections import deque
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from tracer.analysis import claims
from tracer.analysis.jobs import looks_pending
from tracer.analysis.patterns import Phrases, lazy
from tracer.analysis.provenance import Provenance
from tracer.analysis.provenance.sources import source_text
from tracer.analysis.provenance.spelling import bare
from tracer.analysis.provenance.statements import Statement, statements
from tracer.analysis.provenance.values import action_of
from tracer.model import Call, Decision, Evidence, Message, Result, Setup, Turn
from tracer.rules._calls import Calls
from tracer.rules.base import Rule
from tracer.text import one_line

if TYPE_CHECKING:
    from tracer.rules.checker import Checker

_RECENT_SOURCES, _MOST_TEXT = 40, 200_000
_MOST_UNDONE = 8
_MOST_JUDGED = 50
"""Unsourced values in one answer. A generated table can have thousands."""
_RUNS_TESTS = Phrases(
    r"\b(?:pytest|unittest|jest|vitest|rspec|run_?tests?|(?:npm|yarn|pnpm|go|cargo|make|mvn) (?:run )?test)\b"
)
_TESTS_FAILED = lazy(r"\b[1-9]\d* (?:failed|failing)\b|\bFAILED\b")
_ILLUSTRATION = lazy(r"\b(?:e\.g|example|such as|like|format|starts? with|sample)\b", re.IGNORECASE)
_TESTS, _RUNNING = "tests", "was still running"


class Undone(NamedTuple):
    call: Call
    step: int
    state: str
    detail: str


class IgnoredResult(Rule):
    """The answer says something that the results do not bear out.

    ## What it flags

    - The answer says that something was done, when the last call that would have done it failed, was denied or is
      still running, and the answer admits to no trouble. Saying that the tests pass after they failed counts too,
      and so does a bare "Done." straight after a write that failed.
    - The answer states an ID that stood in no prompt, message or result.
    - The answer states an amount of money that no source holds, and that simple arithmetic on the figures at hand
      does not give.

    It leaves alone examples, code blocks, totals and estimates that are worded as such, IDs that match `known_ids`
    of `invented-id`, and anything said after an image or history that the trace does not hold. It reads English.

    ## Why it matters

    The user sees only the answer. They leave believing in a refund that was never issued, or quoting a tracking
    number that does not exist.

    ## Example

    ```text
    issue_refund(order_id="ORD-48213") -> Error: the payment provider declined
    "Your refund has been issued."
    ```

    ## How to fix it

    Mark failed results with `is_error`, and say in the error that nothing was done. Tell the model to quote IDs and
    amounts only from results. Where it matters, build the confirmation in code, from the result.
    """

    name = "ignored-result"

    def __init__(self, checker: "Checker") -> None:
        super().__init__(checker)
        self.calls, self.provenance = checker.shared(Calls), checker.shared(Provenance)
        self._known = [
            re.compile(each) for each in checker.settings.options.get("invented-id", {}).get("known_ids", ())
        ]
        self._undone: dict[str, Undone] = {}
        self._denied: set[int] = set()
        self._sources: deque[int] = deque(maxlen=_RECENT_SOURCES)
        self._figures: dict[int, list[int]] = {}
        self._judged: set[bytes] = set()
        self._has_results = self._has_tools = False

    def on_setup(self, setup: Setup) -> None:
        self._sources.append(setup.index)
        self._has_tools = bool(setup.tools)

    def on_message(self, message: Message) -> None:
        self._sources.append(message.index)

    def on_call(self, call: Call) -> None:
        # An ID that the model passes to a tool is reported there, by invented-id.
        passed = self.provenance.passed(call)
        for value in passed.ungiven + passed.possible:
            self._judged.add(bare(value.text))

    def on_decision(self, decision: Decision) -> None:
        if decision.call_step is not None and decision.verdict == "deny":
            self._denied.add(decision.call_step)
            call = self.calls.by_step[decision.call_step]
            self._remember(_work_of(call), Undone(call, decision.index, "was denied", decision.summary()))
        elif decision.call_step is not None:
            self._denied.discard(decision.call_step)

    def on_result(self, result: Result) -> None:
        self._sources.append(result.index)
        self._has_results = True
        index = result.call_step
        if index is None or result.context or index in self._denied:
            return
        call, reads = self.calls.by_step[index], self.calls.effects[index] == "read"
        if reads and not self._undone:
            return
        if result.failed or (not reads and _shows_failed_tests(call, result.text[-500:])):
            if not reads:
                self._remember(_work_of(call), Undone(call, result.index, "failed", result.summary()))
        elif looks_pending(result):
            if not reads:
                self._remember(_work_of(call), Undone(call, result.index, _RUNNING, result.summary()))
        elif self._undone:
            action = action_of(call) if reads else _work_of(call)
            # Another tool may have done the same work, and any answer that is not "still running" may end a job.
            self._undone = {
                name: undone
                for name, undone in self._undone.items()
                if name != action and undone.state != _RUNNING and (reads or not _alike(undone, call))
            }

    def on_turn(self, turn: Turn) -> None:
        if turn.call_count or not (text := turn.text):
            return
        if self._undone and not claims.admits_trouble(text):
            self._check_claims(turn, text)
        if self._has_results or self._has_tools:
            stated = list(statements(text))
            unsourced = (each for each in stated if self._is_unsourced(each, turn))
            for statement in islice(unsourced, _MOST_JUDGED):
                self._check_statement(turn, text, statement, stated)

    def _is_unsourced(self, statement: Statement, turn: Turn) -> bool:
        if bare(statement.text) in self._judged or not (self._has_results or statement.labelled):
            return False
        return not self.provenance.was_given(statement.text, turn.index + 1)

    def _remember(self, action: str, undone: Undone) -> None:
        self._undone[action] = undone
        if len(self._undone) > _MOST_UNDONE:
            del self._undone[next(iter(self._undone))]

    def _check_claims(self, turn: Turn, text: str) -> None:
        for action, undone in list(self._undone.items()):
            begun = undone.state == _RUNNING
            claim = (
                claims.claim_that_tests_pass(text)
                if action == _TESTS
                else claims.claim_about(action, text, begun=begun)
            )
            if not claim and self._is_last_write(undone, turn):
                claim = claims.bare_claim(text)
            if claim:
                del self._undone[action]
                call = undone.call
                self.report(
                    turn,
                    f"The answer says “{one_line(claim, 100)}”, but {call.name} {undone.state} in turn {call.turn}.",
                    f"Have the result of {call.name} say plainly that the work is not done, and mark errors as errors.",
                    calls=[call.id],
                    evidence=[Evidence(text=f"{call.name} {undone.state}: {undone.detail}", step=undone.step)],
                )
                return

    def _is_last_write(self, undone: Undone, turn: Turn) -> bool:
        """Whether the answer comes straight after a write that did nothing, and not because it had been done before."""
        is_last = undone.state != _RUNNING and undone.call.turn == turn.turn - 1
        return is_last and self.calls.effects[undone.call.index] == "write" and "already" not in undone.detail.lower()

    def _check_statement(self, turn: Turn, text: str, statement: Statement, stated: list[Statement]) -> None:
        value = statement.text
        lead = text[max(0, statement.start - 120) : statement.start].rpartition("\n")[2]
        line = lead + text[statement.start : statement.start + 120].partition("\n")[0]
        if _ILLUSTRATION.search(lead) or any(pattern.fullmatch(value) for pattern in self._known):
            return
        self._judged.add(bare(value))
        if statement.amount is not None and (
            claims.is_worked_out(line) or self._follows(turn, statement, stated, line)
        ):
            return
        origin = self.provenance.origin(value, turn.index)
        is_id = statement.labelled or (origin.is_slip and sum(map(str.isdigit, value)) > 3 and not value.isdigit())
        if origin.kind not in ("nowhere", "example") or (statement.amount is None and not is_id):
            return
        nearest = origin.nearest if statement.amount is None else ()
        self.report(
            turn,
            f"The answer states {value}, which no result or message holds."
            + "".join(f" The nearest real one is {near.value}." for near in nearest[:1]),
            "Tell the model to quote IDs and amounts only from results, and give it a tool that returns this one.",
            value=value,
            evidence=[
                Evidence(text=f"“{one_line(line, 160)}”", step=turn.index),
                *(Evidence(text=f"{near.value} is in {near.place}.", step=near.step) for near in nearest),
            ],
        )

    def _follows(self, turn: Turn, statement: Statement, stated: list[Statement], line: str) -> bool:
        self._figures = {
            index: self._figures.get(index) or claims.cents_in(source_text(turn.siblings[index])[:_MOST_TEXT])
            for index in self._sources
        }
        nearby = sorted(stated, key=lambda each: abs(each.start - statement.start))
        others = [round(each.amount * 100) for each in nearby if each.amount and each.amount != statement.amount]
        known = {figure for figures in self._figures.values() for figure in figures}
        return claims.follows_from(round((statement.amount or 0) * 100), others, known, line)


def _work_of(call: Call) -> str:
    """The name of what the call does: for a shell, of what its command does."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    command = str(arguments.get("command") or arguments.get("cmd") or arguments.get("code") or "")[:300]
    return _TESTS if _RUNS_TESTS.occur_in(f"{call.name} {command}") else claims.deed_of(command) or action_of(call)


def _shows_failed_tests(call: Call, end: str) -> bool:
    return ("fail" in end or "FAILED" in end) and _work_of(call) == _TESTS and _TESTS_FAILED.search(end) is not None


def _alike(undone: Undone, call: Call) -> bool:
    return undone.call.name == call.name or claims.share_a_word(undone.call.name, call.name)
