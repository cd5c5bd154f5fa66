from tracer.model import Attempt, Call, Evidence, Exchanged, Notice, Result, Turn
from tracer.rules._calls import Calls
from tracer.rules.base import Rule
from tracer.rules.checker import Checker

_TRIM = "When you trim the history, drop a call and its result together."


class BrokenPairing(Rule):
    """A result that is missing, orphaned or out of place.

    ## What it flags

    - A request that holds a call with no result.
    - A result that answers no call in the history, because its id is wrong or its call was trimmed away.
    - A result that comes after text in its message.

    Calls that are still open when the run ends belong to `incomplete-run`. Results are not orphans when the
    recording lacks the start of the conversation.

    ## Why it matters

    The APIs refuse such a history with HTTP 400, and keep refusing it, since every later request holds it too. A
    server that accepts it leaves the model to guess what the call did.

    ## Example

        assistant: lookup_order(...), lookup_policy(...)
        user:      the result of lookup_order only

    ## How to fix it

    Answer every call of a turn in the very next message, with an error result for one that failed or was skipped.
    Put the results before any text. When you trim the history, cut only between whole exchanges.
    """

    name = "broken-pairing"
    severity = "error"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.calls = checker.shared(Calls)
        self.answers: dict[int, int] = {}
        """For each call in the history, how many of its results are in the history."""
        self.call_of: dict[int, int] = {}
        self.unsettled: set[int] = set()
        """Calls to look at when the next request is made."""
        self.dropped: set[int] = set()
        self.in_hole = self.forced = False

    def on_call(self, call: Call) -> None:
        self.answers[index := call.index] = 0
        if not self.forced or call.context:
            self.unsettled.add(index)

    def on_result(self, result: Result) -> None:
        if (call := result.call_step) is not None:
            self.answers[call] += 1
            self.call_of[result.index] = call
            if call not in self.dropped:
                self.unsettled.discard(call)
        elif not self.in_hole:
            message = f"The result for {result.call} answers no call."
            fix = f"Copy the call's id exactly, and send the model's own message back before it. {_TRIM}"
            self.report(result, message, fix, calls=[result.call], value=result.call)
        if result.after_text:
            message = f"The result of {result.name or result.call} comes after text in its message."
            fix = "Put all tool results first in the message, and any text after them."
            self.report(result, message, fix, calls=[result.call], group="after text")

    def on_notice(self, notice: Notice) -> None:
        if notice.reason in ("unseen", "gap"):
            self.in_hole = True
            self.unsettled.clear()
        calls = self.answers.keys() & notice.dropped
        self.dropped |= calls
        self.unsettled |= calls
        for index in self.call_of.keys() & notice.dropped:
            self.answers[call := self.call_of.pop(index)] -= 1
            self.unsettled.add(call)

    def on_attempt(self, attempt: Attempt) -> None:
        self._settle(attempt)

    def on_turn(self, turn: Turn) -> None:
        if self.unsettled:
            self._settle(turn)
        self.in_hole, self.forced = False, turn.forced

    def _settle(self, exchange: Exchanged) -> None:
        for index in sorted(self.unsettled):
            call, answered = self.calls.by_step[index], bool(self.answers[index])
            if index in self.dropped:
                if answered:
                    self._flag(call, exchange, f"The result of {call.name} was kept, but its call was removed.", _TRIM)
            elif not answered and call.result_step is not None and call.result_step < exchange.index:
                self._flag(call, exchange, f"The call of {call.name} was kept, but its result was removed.", _TRIM)
            # With no new message, the client has asked again, and the last answer is not in the history.
            elif not answered and any(isinstance(part, int) for part in exchange.request.history):
                fix = "Answer every call in the next message, with an error result if it failed or was skipped."
                self._flag(call, exchange, f"The call of {call.name} has no result in the next request.", fix)
        self.unsettled.clear()

    def _flag(self, call: Call, exchange: Exchanged, message: str, fix: str) -> None:
        outcome = f"The request failed: {exchange.summary()}" if exchange.failed else "The model answered all the same."
        self.report(call, message, fix, calls=[call.id], evidence=[Evidence(text=outcome, step=exchange.index)])
