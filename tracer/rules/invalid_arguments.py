import contextlib

from tracer.analysis.schemas import Problem, Schema
from tracer.model import Call, Evidence, Setup, Turn
from tracer.rules._calls import Calls, shown
from tracer.rules.base import Rule
from tracer.rules.checker import Checker
from tracer.text import one_line, plural

_MOST_SHOWN = 4
_FIX = "Validate before running the tool, and send the error back. Make the tool strict, or add an example."


class InvalidArguments(Rule):
    """A call that breaks its tool's schema.

    ## What it flags

    Arguments that are not JSON, or that fail the JSON Schema in force at that turn: a missing parameter, a wrong
    type, a value outside an `enum`. Calls of one tool that fail in the same way are one finding.

    It is silent where it cannot judge: the run does not hold the tool's schema, the schema is itself invalid, or it
    refers to another file or URL, which is never fetched. `format` is not checked, and extra parameters are a fault
    only if the schema forbids them.

    ## Why it matters

    At best the call fails and costs a turn. At worst the tool accepts it, and treats the string `"2"` or `"false"`
    as something that the model did not mean.

    ## Example

        issue_refund(order_id="ORD-1", amount="forty")    the schema says that amount is a number

    ## How to fix it

    Validate arguments before running the tool, and return the validator's message as an error result. Turn on the
    provider's strict tool use. If the model keeps making one mistake, put an example in that parameter's description.
    """

    name = "invalid-arguments"
    severity = "error"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.calls = checker.shared(Calls)
        self.schemas: dict[str, Schema | None] = {}
        self.cut_off = False

    def on_setup(self, setup: Setup) -> None:
        self.schemas.clear()

    def on_turn(self, turn: Turn) -> None:
        self.cut_off = turn.stop_reason == "max_tokens"

    def on_call(self, call: Call) -> None:
        if call.context or self.cut_off:
            return
        tool = self.calls.tool(call.name)
        schema = tool and tool.input_schema
        if isinstance(call.arguments, str):
            # Some tools take free text.
            if schema or (tool is None and call.arguments.lstrip().startswith('{"')):
                message = f"The arguments of {call.name} are not a JSON object."
                evidence = [Evidence(text=shown(call), step=call.index)]
                self.report(call, message, _FIX, calls=[call.id], evidence=evidence, group=call.name)
        elif schema:
            if call.name not in self.schemas:
                self.schemas[call.name] = None
                with contextlib.suppress(ValueError):
                    self.schemas[call.name] = Schema(schema)
            if problems := self._problems(call):
                self._flag(call, problems)

    def _problems(self, call: Call) -> list[Problem]:
        schema = self.schemas[call.name]
        try:
            problems = schema.problems(call.arguments) if schema else []
        except ValueError:
            return []
        # A mask is not what the model wrote.
        return problems and [each for each in problems if each.keyword == "type" or not _is_masked(each.value)]

    def _flag(self, call: Call, problems: list[Problem]) -> None:
        first, others = problems[0], problems[1:]
        evidence = [Evidence(text=shown(call), step=call.index)]
        evidence += [Evidence(text=f"Also: {each}") for each in others[:_MOST_SHOWN]]
        if len(others) > _MOST_SHOWN:
            evidence.append(Evidence(text=f"And {plural(len(others) - _MOST_SHOWN, 'other problem')}."))
        is_scalar = isinstance(first.value, str | int | float)
        self.report(
            call,
            f"The call breaks the schema of {call.name}: {first}.",
            _FIX,
            calls=[call.id],
            value=one_line(str(first.value), 200) if is_scalar else None,
            evidence=evidence,
            group=(call.name, *((each.path, each.keyword if each.path else each.message) for each in problems)),
        )


def _is_masked(value: object) -> bool:
    return isinstance(value, str) and "[secret:" in value
