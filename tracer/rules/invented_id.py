import re
from typing import TYPE_CHECKING, Any, ClassVar

from tracer.analysis.outcome import complaint_in, names_field, says_missing
from tracer.analysis.provenance import Origin, Provenance
from tracer.analysis.provenance.spelling import bare, locate
from tracer.analysis.provenance.values import Role, Value, is_offered
from tracer.model import Call, Evidence, Finding, Result
from tracer.rules.base import Rule
from tracer.text import one_line, plural

if TYPE_CHECKING:
    from tracer.rules.checker import Checker


class InventedId(Rule):
    """A call passes an identifier that the model was never given.

    ## What it flags

    A value that names something which should already exist (an order, a user, a commit, an e-mail address) and
    stood in no system prompt, user message or tool result. That covers a real ID with a character changed, a
    placeholder such as `<user_id>`, an example copied from a tool's description, and an ID that a result only
    echoed back. There is one finding for each value, which names the nearest real one.

    A value counts as an identifier by its field's name or by its shape, also within a URL, an ARN or the `WHERE` of
    a query. A doubtful one, such as a plain word, a hash inside a command or a literal in a program, counts only
    when a real ID is one typo away or the tool answers that it does not exist.

    It does not flag a given ID in another spelling, the name of something that the call creates, a schema's enum
    or default, dates, amounts, free text, or a guess at a file path or URL. After an image, or history that the
    trace does not hold, there is no telling what the model saw, and only placeholders are flagged. When only
    the system prompt is missing, so is an ID that is one character from a real one.

    ## Why it matters

    At best the call fails and costs a turn. At worst the ID exists, and the agent acts on someone else's record.

    ## Example

    ```text
    list_orders(customer="C-17")       -> [{"order_id": "ORD-48213"}]
    issue_refund(order_id="ORD-48231")    never given; the nearest is ORD-48213
    ```

    ## How to fix it

    Give the model a tool that looks the ID up, and say in the parameter's description where the ID comes from.
    Take realistic examples out of tool descriptions. For a tool that writes, list the parameter under `ids` in a
    policy, so that the call is denied before it runs.

    ## Options

    - `known_ids`: regular expressions for IDs that are good without a source. One must match the whole value.
    """

    name = "invented-id"
    severity = "error"
    defaults: ClassVar[dict[str, Any]] = {"known_ids": []}

    def __init__(self, checker: "Checker") -> None:
        super().__init__(checker)
        self.provenance = checker.shared(Provenance)
        self._known = [re.compile(pattern) for pattern in self.options["known_ids"]]
        self._found: dict[bytes, Finding] = {}
        self._doubtful: dict[int, tuple[Call, list[Value]]] = {}
        self._unanswered: dict[int, list[Finding]] = {}

    def on_call(self, call: Call) -> None:
        passed = self.provenance.passed(call)
        if not (passed.ungiven or passed.possible) or call.context:
            return
        doubtful = []
        for value in passed.ungiven + passed.possible:
            if value.role is Role.POSSIBLE and not (self._found and self._is_again(value, call)):
                doubtful.append(value)
            elif self._is_excused(value, call):
                continue
            elif finding := self._found.get(_key(value.text)):
                if finding.calls[-1] != call.id:
                    finding.calls.append(call.id)
                    self.revised(finding)
            elif (origin := self.provenance.trace(value, call)).invented:
                self._unanswered.setdefault(call.index, []).append(self._flag(call, origin, value.role))
            else:
                doubtful.append(value)
        if doubtful:
            self._doubtful[call.index] = call, doubtful

    def on_result(self, result: Result) -> None:
        if not (self._unanswered or self._doubtful) or result.call_step is None or result.running:
            return
        findings = self._unanswered.pop(result.call_step, [])
        call, doubtful = self._doubtful.pop(result.call_step, (None, []))
        if call and result.failed and says_missing(error := complaint_in(result.text)):
            blamed = [value for value in doubtful if _blames(error, value) and _key(value.text) not in self._found]
            origins = [self.provenance.trace(value, call) for value in blamed if self._is_a_guess(value, call)]
            findings += [self._flag(call, origin, Role.POSSIBLE) for origin in origins if origin.unsourced]
        for finding in findings:
            outcome = "failed" if result.failed else "went through"
            finding.evidence.append(Evidence(text=f"The call {outcome}: {result.summary()}", step=result.index))
            self.revised(finding)

    def _is_excused(self, value: Value, call: Call) -> bool:
        return any(pattern.fullmatch(value.text) for pattern in self._known) or is_offered(value, call.tool)

    def _is_a_guess(self, value: Value, call: Call) -> bool:
        return not (self._is_excused(value, call) or self.provenance.was_given(value.text, call.index))

    def _is_again(self, value: Value, call: Call) -> bool:
        return _key(value.text) in self._found and self._is_a_guess(value, call)

    def _flag(self, call: Call, origin: Origin, role: Role) -> Finding:
        shown, wanted = f"{origin.path} {one_line(origin.value, 80)}", origin.path
        if isinstance(call.arguments, dict) and str(call.arguments.get(origin.path, origin.value)) != origin.value:
            shown, wanted = f"{one_line(origin.value, 80)} in its {origin.path}", "the ID"
        message = f"{call.name} got {shown}, "
        evidence = []
        fix = f"Have the model look {wanted} up or ask for it, and say so in the description of {call.name}."
        if role == Role.PLACEHOLDER:
            message += "a placeholder and not a real ID."
        elif origin.kind == "example":
            message += f"which is only an example in {origin.place}."
            fix = f"Take the realistic example out of {origin.place}, and say there where the real ID comes from."
        else:
            message += "which the model was never given."
        if origin.step is not None:
            evidence.append(Evidence(text=f"It is {origin.describe().partition('; nearest')[0]}.", step=origin.step))
        if origin.nearest:
            message += f" The nearest real one is {origin.nearest[0].value}."
        for near in origin.nearest:
            gap = plural(len(near.differing), "character")
            evidence.append(Evidence(text=f"{near.value}, in {near.place}, differs by {gap}.", step=near.step))
        if not evidence:
            evidence.append(Evidence(text="No prompt, message or result before it holds such an ID.", step=call.index))
        finding = self.report(call, message, fix, calls=[call.id], value=origin.value, evidence=evidence)
        self._found[_key(origin.value)] = finding
        return finding


def _key(value: str) -> bytes:
    return bare(value) or value.encode(errors="replace")


def _blames(error: str, value: Value) -> bool:
    """Whether an error names the value, or the kind of thing that its field is for."""
    return bool(locate(bare(value.text), error[:1000])) or names_field(error, value.name or value.path)
