from tracer.analysis.effects import words_of
from tracer.model import Attempt, Call, Decision, Evidence, Exchanged, Notice, Result, Status, Turn
from tracer.rules._calls import listed
from tracer.rules.base import Rule
from tracer.rules.checker import Checker

_STOPS = {
    "max_tokens": ("The last answer was cut off at max_tokens.", "Raise max_tokens, or ask the model to continue."),
    "model_context_window_exceeded": (
        "The last answer was cut off because the context window was full.",
        "Clear or summarise the history before it fills the window.",
    ),
    "schema_enforcement_failed": (
        "The last answer stopped because it could not be made to fit the schema.",
        "Simplify the schema, or retry the request.",
    ),
    "server_timeout": ("The last answer was cut off by a timeout on the server.", "Resume or retry the request."),
    "pause_turn": (
        "The server paused the last turn, and the client never resumed it.",
        "On pause_turn, send the answer back as it is so that the model can go on.",
    ),
}


class IncompleteRun(Rule):
    """A run that stopped before the model had finished.

    ## What it flags

    A run that a cap or a guardrail stopped, or that ended on an answer that was cut off or paused, on calls that were
    never answered, or on a request that failed. It waits for the run to end, and ignores what the run recovered from.
    A last call that `tool_choice` forced is there to shape the output and needs no answer; nor does one that is named
    for ending the run, such as `finish`.

    ## Why it matters

    A loop that runs out of turns or tokens usually returns whatever text it has, and the caller takes half an answer
    for a whole one. Side effects may be half done too.

    ## Example

        turn 12: lookup_order(order_id="ORD-1")    the loop allows 12 turns, so nobody answered

    ## How to fix it

    Check `stop_reason` after every turn, and treat a cap or cut-off as a failure that the caller can see. Before you
    raise a cap, look at the other findings for what used the turns up.
    """

    name = "incomplete-run"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.last: Exchanged | None = None
        self.cap: Notice | None = None
        self.waiting: dict[int | None, Call] = {}
        self.denial: Decision | None = None

    def on_turn(self, turn: Turn) -> None:
        self.last, self.waiting, self.denial = turn, {}, None

    def on_attempt(self, attempt: Attempt) -> None:
        self.last = attempt

    def on_call(self, call: Call) -> None:
        if not call.context:
            self.waiting[call.index] = call

    def on_result(self, result: Result) -> None:
        if not result.running:
            self.waiting.pop(result.call_step, None)

    def on_decision(self, decision: Decision) -> None:
        if decision.verdict == "deny":
            self.denial = decision

    def on_notice(self, notice: Notice) -> None:
        if notice.reason == "cap":
            self.cap = notice

    def on_end(self, status: Status) -> None:
        last = self.last
        if status == "complete":
            return
        if self.cap is not None:
            fix = "Find what set the guardrail off before you loosen it, and tell the caller that the run was stopped."
            self.report(self.cap, f"The run was stopped: {self.cap.summary()}", fix)
        elif isinstance(last, Attempt):
            fix = (
                "Mend the request if it was refused; retry it if the fault was passing. Tell the caller that it failed."
            )
            self.report(last, f"The run ended on a request that got no whole answer: {last.summary()}", fix)
        elif isinstance(last, Turn) and last.stop_reason in _STOPS:
            # A request for one token is a probe, which is meant to be cut off.
            if last.request.params.get("max_tokens") not in (0, 1):
                evidence = [Evidence(text=f"It ends: …{last.text[-80:]}", step=last.index)] if last.text else []
                self.report(last, *_STOPS[last.stop_reason], value=last.stop_reason, evidence=evidence)
        elif isinstance(last, Turn) and self.waiting and not last.forced:
            calls = list(self.waiting.values())
            if not any(_ends_the_run(call) for call in calls):
                self._flag_unanswered(calls)

    def _flag_unanswered(self, calls: list[Call]) -> None:
        message = f"The run ended with no result for {listed(list(dict.fromkeys(call.name for call in calls)))}."
        fix = "If a turn cap or a crash stopped the loop, report that to the caller as a failure."
        evidence = []
        if self.denial is not None:
            evidence.append(Evidence(text=f"Denied by {self.denial.summary()}", step=self.denial.index))
            fix = "To let the model recover from a denial, send it back as an error result."
        self.report(calls[0], message, fix, calls=[call.id for call in calls], evidence=evidence)


def _ends_the_run(call: Call) -> bool:
    words = words_of(call.name)
    return words[:1] == ["final"] or words in (["finish"], ["done"])
