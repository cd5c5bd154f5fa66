from tracer.model import Call, Evidence, Setup
from tracer.rules._calls import Calls, listed
from tracer.rules.base import Rule
from tracer.rules.checker import Checker


class UnknownTool(Rule):
    """A call of a tool that was not on offer.

    ## What it flags

    A call whose name is not among the tools in force at that turn: one that the model made up or misspelled, or one
    that has since been removed. It names the nearest real tool. All calls of one name are one finding. It is silent
    when the run has shown no tools at all, since a stored prompt or a gateway may supply them.

    ## Why it matters

    The call cannot run. A loop that looks the name up blindly crashes, and one that still has the old function runs
    something that you meant to take away.

    ## Example

        refund_order(order_id="ORD-1")    on offer: lookup_order, issue_refund

    ## How to fix it

    Answer with an error that lists the real tools. Check that the system prompt and the examples in it name only
    tools that the request offers. If the model keeps asking for the same missing tool, it may need it.
    """

    name = "unknown-tool"
    severity = "error"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.calls = checker.shared(Calls)
        self.offered_at: dict[str, int] = {}
        self.setup_step = 0
        self.loads_tools = False

    def on_setup(self, setup: Setup) -> None:
        self.setup_step = setup.index
        self.offered_at.update(dict.fromkeys(self.calls.tools or (), setup.index))
        # With tool search done by the client, definitions arrive in results and never stand in the list.
        self.loads_tools = any(getattr(tool, "execution", None) == "client" for tool in setup.tools or ())

    def on_call(self, call: Call) -> None:
        tools = self.calls.tools
        if call.context or not self.offered_at or tools is None or call.name in tools or self.loads_tools:
            return
        family, _, member = call.name.partition(".")
        if family == member and member in tools:  # OpenAI puts a deferred tool in a namespace of its own name
            return
        # A provider's own tool or toolset is listed by its type: `browser_toolset_1` offers `browser.click`.
        if any(tool.type and tool.input_schema is None and tool.type.startswith(family) for tool in tools.values()):
            return
        from rapidfuzz import fuzz, process

        evidence = [Evidence(text=f"On offer: {listed(list(tools), 8) or 'no tools'}.", step=self.setup_step)]
        message = f"The model called {call.name}, which was not on offer."
        if call.name in self.offered_at:
            evidence.append(Evidence(text="It was on offer earlier.", step=self.offered_at[call.name]))
        elif nearest := process.extractOne(call.name, list(tools), scorer=fuzz.ratio, score_cutoff=60):
            message += f" The nearest is {nearest[0]}."
        fix = "Answer with an error that lists the real tools, and check that the prompt names only those."
        self.report(call, message, fix, calls=[call.id], value=call.name, evidence=evidence, group=call.name)
