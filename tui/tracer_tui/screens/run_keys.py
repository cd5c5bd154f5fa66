"""The keys of the run screen."""

from tracer_tui.keys import Keys, both_ways, key
from tracer_tui.widgets.inspector import TABS

_TAB_HELP = ("The step", "The context at this turn", "What changed in it", "The tools in force", "Raw JSON")

RUN_KEYS: Keys = {
    "Step": [
        *both_ways("]", "[", "finding({})", "finding"),
        *both_ways("s", "S", "step({})", "step"),
        *both_ways("n", "N", "next({})", "turn or match"),
        *both_ways("t", "T", "seek({}, 'call')", "tool call"),
        *both_ways("e", "E", "seek({}, 'error')", "error"),
        *both_ways("v", "V", "seek({}, 'decision')", "decision"),
        key("b", "breakpoint", "Set or clear a breakpoint"),
        key("c", "continue", "On to a breakpoint or finding"),
        key("enter", "open", "Open a fold, sub-agent or step"),
        key(">", "children", "List the sub-agents"),
        key("/", "search", "Search this run"),
        key("F", "follow", "Follow a live run"),
    ],
    "Look": [
        key("u", "up", "Go up to a value's source"),
        key("d", "down", "Come back from it"),
        *both_ways("right", "left", "lead({})", "source"),
        *(key(str(n), f"tab({tab!r})", text) for n, (tab, text) in enumerate(zip(TABS, _TAB_HELP, strict=True), 1)),
        key("L", "ledger", "Ledger: tokens and cost"),
        key("!", "findings", "All findings"),
        key("z", "zoom", "Zoom the detail"),
        key("=", "compare", "Compare with another run"),
    ],
    "Act": [
        key("m", "make_test", "Make a regression test"),
        key("x", "export('trace')", "Export a trace file"),
        key("X", "export('html')", "Export a web page"),
        key("y", "copy", "Copy the value"),
        key("o", "outside('pager')", "Open it in the pager"),
        key("O", "outside('editor')", "Open it in the editor"),
        key("i", "dismiss_finding", "Dismiss or restore a finding"),
    ],
}
