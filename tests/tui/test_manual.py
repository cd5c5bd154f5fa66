from tracer_tui.keys import GENERAL, MOVING, described
from tracer_tui.screens import breakpoint, diff, ledger, run, runs, search

from tests.support import ROOT

SCREENS = [
    runs.RunList,
    run.RunScreen,
    ledger.LedgerScreen,
    diff.DiffScreen,
    search.SearchScreen,
    breakpoint.BreakpointScreen,
]


def key_table():
    lines = ["| Where | Keys | Action |", "| --- | --- | --- |"]
    for keys in (MOVING, GENERAL, *(screen.KEYS for screen in SCREENS)):
        for title, group in keys.items():
            where = f"Run: {title.lower()}" if keys is run.RunScreen.KEYS else title
            for count, (names, text) in enumerate(described(group)):
                lines.append(
                    f"| {'' if count else where} | {' '.join(f'`{name}`' for name in names.split())} | {text} |"
                )
    return "\n".join(lines) + "\n"


def test_the_manual_lists_the_real_keys():
    assert (ROOT / "docs" / "tui.md").read_text(encoding="utf-8").partition("## Keys\n\n")[2] == key_table()
