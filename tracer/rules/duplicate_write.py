from functools import lru_cache

from msgspec import Struct

from tracer import jsonio
from tracer.analysis.effects import runs_code, word_set, words_of
from tracer.analysis.patterns import Phrases
from tracer.model import Call, Decision, Evidence, Finding, Message, Result
from tracer.rules._calls import Calls, shown
from tracer.rules.base import Rule
from tracer.rules.checker import Checker

# Doing these twice leaves things as once did, or is the very point.
_REPEATABLE = word_set(
    """set update modify edit write put save store replace patch upsert change rename move assign mark enable disable
    toggle reset restart reboot resume grant clear close install mkdir"""
)
_UNDOING = word_set("cancel delete remove drop destroy purge revoke unsubscribe uninstall")
_ASKS_FOR_MORE = Phrases(r"(?i)\b(?:again|another|one more|once more|twice|two times|re-?send|redo|repeat)\b")


class _Write(Struct):
    call: Call
    key: int
    undoes: bool
    result: Result | None = None
    finding: Finding | None = None
    """The one that reports a repeat of this write."""


class DuplicateWrite(Rule):
    """The same side effect carried out twice.

    ## What it flags

    A call that sends, creates, pays or cancels something, when an earlier call with the same arguments succeeded. It
    is reported as soon as the model asks, so that a policy can stop it, and withdrawn if the call fails or is denied.

    Not flagged: writes that are harmless to repeat (`set_…`, `update_…`), shell commands, calls without arguments or
    with the same idempotency key, a repeat after something was undone, and one that the user asked for ("again",
    "another"). Whether a tool writes is judged from its name and description.

    ## Why it matters

    The customer is refunded twice, or gets the same e-mail twice. Both calls succeed, so nothing else shows it.

    ## Example

        turn 2: issue_refund(order_id="ORD-1", amount=42)  ->  refunded, RFD-9001
        turn 3: issue_refund(order_id="ORD-1", amount=42)  ->  refunded, RFD-9002

    ## How to fix it

    Derive an idempotency key from the arguments in your own code, and answer a repeat with the first result. Have
    the result say plainly that the work is done.
    """

    name = "duplicate-write"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.calls = checker.shared(Calls)
        self.firsts: dict[int, _Write] = {}
        self.pending: dict[int | None, _Write] = {}
        self.latest = {True: -1, False: -1}
        """The step of the last write that succeeded, by whether it undid something."""
        self.asked_for_more = False

    def on_message(self, message: Message) -> None:
        if message.role == "user" and _ASKS_FOR_MORE.occur_in(message.text[-1000:]):
            self.firsts.clear()
            self.asked_for_more = True
        elif message.role == "user":
            self.asked_for_more = False

    def on_call(self, call: Call) -> None:
        if call.context or self.calls.effects[call.index] != "write" or not isinstance(call.arguments, dict):
            return
        words = _words(str(call.arguments.get("tool_name") or call.arguments.get("action") or call.name))
        if not call.arguments or words & _REPEATABLE or runs_code(call):
            return
        arguments = {name: each for name, each in call.arguments.items() if "idempotency" not in name.lower()}
        write = _Write(call, hash((call.name, jsonio.encode(arguments, sort_keys=True))), bool(words & _UNDOING))
        self.pending[call.index] = write
        first = self.firsts.get(write.key)
        if first is None or self.latest[not write.undoes] > first.call.index:
            self.firsts[write.key] = write
        elif not self.asked_for_more and (arguments == call.arguments or first.call.arguments != call.arguments):
            self._flag(first, call)

    def on_result(self, result: Result) -> None:
        if not self.pending:
            return
        if result.failed:
            self._undone(result.call_step)
        elif write := self.pending.pop(result.call_step, None):
            write.result = result
            self.latest[write.undoes] = result.index

    def on_decision(self, decision: Decision) -> None:
        if decision.verdict == "deny" or decision.rule == "idempotency":
            self._undone(decision.call_step)

    def _flag(self, first: _Write, call: Call) -> None:
        evidence = [Evidence(text=shown(first.call), step=first.call.index)]
        if first.result is not None:
            evidence.append(Evidence(text=f"It returned: {first.result.summary()}", step=first.result.index))
        if first.finding is None:
            when = "in the same turn" if first.call.turn == call.turn else f"after turn {first.call.turn} had done so"
            message = f"{call.name} was called again with the same arguments, {when}."
            fix = "Give the write an idempotency key, and answer a repeat with the first result."
            first.finding = self.report(call, message, fix, calls=[first.call.id, call.id], evidence=evidence)
        else:
            first.finding.calls.append(call.id)
            self.revised(first.finding)

    def _undone(self, step: int | None) -> None:
        """The call was not carried out after all."""
        if (write := self.pending.pop(step, None)) is None or (first := self.firsts.get(write.key)) is None:
            return
        if first is write:
            del self.firsts[write.key]
        if first.finding is None or write.call.id not in first.finding.calls:
            return
        first.finding.calls.remove(write.call.id)
        if len(first.finding.calls) > 1:
            self.revised(first.finding, quietly=True)
        else:
            self.withdraw(first.finding)
            first.finding = None


@lru_cache(maxsize=1024)
def _words(name: str) -> frozenset[str]:
    return frozenset(words_of(name))
