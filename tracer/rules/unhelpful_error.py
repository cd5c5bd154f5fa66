import re

from tracer.analysis.effects import runs_code, word_set, words_of
from tracer.analysis.patterns import lazy
from tracer.model import Evidence, Result
from tracer.rules._calls import Calls
from tracer.rules.base import Rule
from tracer.rules.checker import Checker

_LONGEST_EMPTY = 200
_SCANNED = 4000
_EMPTY_WORDS = word_set(
    """a an the is was has have be with while during in to of error errors err fail failed failure exception unknown
    unexpected internal server something went wrong occurred happened problem issue request operation call calling
    tool execution executing running processing invalid bad input sorry oops status code message msg detail result
    success ok false true null none undefined object http generic general use"""
)
_STACK = lazy(
    r'Traceback \(most recent call last\)|File \\?"[^"\n]+", line \d+'  # Python
    r"|(?:\n|\\n)\s+at \S[^\n]{0,200}?[.:]\w+:(?:line )?\d+"  # JavaScript, Java, C#
    r"|goroutine \d+ \[running\]|\.rb:\d+:in "
)
_RUNTIME_WORDS = lazy(
    r"KeyError|'\w+' object (?:has no attribute|is not (?:subscriptable|iterable|callable))|indices must be integers"
    r"|index out of range|unsupported operand type|unhashable type|not supported between instances|can only concatenate"
    r"|Cannot read propert|is not a function|NullPointerException|nil pointer dereference|^(?:Error: )?'\w+'$"
)
_FIX = "Catch the failure in the tool, and say what was wrong, with which argument, and what to try next."


class UnhelpfulError(Rule):
    """An error that gives the model nothing to act on.

    ## What it flags

    A failed result that is empty or only generic words ("Error", "Something went wrong"), that holds a stack trace,
    or that is a runtime's own complaint about the tool's insides ("'NoneType' object has no attribute…"). Tools that
    run the model's own code or commands are left alone: there, the trace is the answer. One finding covers all such
    errors of one kind from one tool.

    ## Why it matters

    The error text is all that the model has to go on. With no cause in it, the model retries blindly or gives up. A
    stack trace also costs tokens, and shows your paths and code to a model that may repeat them to the user.

    ## Example

        issue_refund(order_id="ORD-1", amount=420)  ->  Error: request failed

    ## How to fix it

    Say what was wrong and what would work: "amount 420 is over the order's total of 42". Say whether a retry can
    help. Keep the traceback for yourself: `with rec.call(block):` records it without sending it to the model.
    """

    name = "unhelpful-error"
    severity = "note"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.calls = checker.shared(Calls)

    def on_result(self, result: Result) -> None:
        if not result.failed or result.context:
            return
        call = self.calls.by_step.get(result.call_step)
        if call is None or runs_code(call) or (fault := _fault(result.text.strip(), call.name)) is None:
            return
        self.report(
            result,
            f"{call.name} {fault}.",
            _FIX,
            calls=[call.id],
            evidence=[Evidence(text=result.summary(), step=result.index)],
            group=(call.name, fault),
        )


def _fault(text: str, tool: str) -> str | None:
    if len(text) <= _LONGEST_EMPTY and text.isascii() and not re.search(r"\b(?!500\b)\d{2,}", text):
        own_words = words_of(tool)
        if all(word in _EMPTY_WORDS or word in own_words for word in words_of(text)):
            return "failed without saying why"
    if _STACK.search(text, 0, _SCANNED):
        return "sent the model a stack trace"
    if len(text) <= 2 * _LONGEST_EMPTY and _RUNTIME_WORDS.search(text):
        return "passed on an exception about its own insides, not about the call"
    return None
