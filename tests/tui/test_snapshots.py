"""After a deliberate change: `pytest tests/tui/test_snapshots.py --snapshot-update`, and look at the files."""

from pathlib import Path

import pytest
from tracer_tui.library import Library

from tests.tui.support import User, app_for, settle
from tracer.guard.pending import Pending

HELD = Pending(
    id="held",
    run="bad",
    turn=2,
    tool="refund",
    arguments={"order_id": "ORD-48231", "amount": 420},
    rule="refund-limit",
    reason="420 is more than the order's total.",
    evidence=["find_orders gave a total of 89.0 in turn 1."],
    plan="Pay 420 back to the card.",
)

# The keys that reach each screen, and a text that shows that they did.
SCREENS = {
    "empty": ("", "No runs yet"),
    "runs": ("", "2 runs"),
    "finding": ("enter", "Fix:"),
    "loop": ("enter ] enter", "×4"),
    "findings": ("enter !", "Findings"),
    "context": ("enter 2", "What the model saw"),
    "ledger": ("enter L", "Context by turn"),
    "diff": ("= j =", "From A to B"),
    "search": ("/ l a m p enter", "Matches"),
    "filter": ("f", "status:failed"),
    "palette": ("enter : n e x t", "Next finding"),
    "help": ("enter ?", "Next, previous finding"),
    "light": ("enter ctrl+t u", "ORD-48231"),
    "breakpoint": ("", "refund-limit"),
    "editor": ("e", "Ctrl+S"),
}


@pytest.mark.parametrize("size", [(80, 24), (160, 50)], ids=["80x24", "160x50"])
@pytest.mark.parametrize("name", SCREENS)
def test_screen(snap_compare, shop, monkeypatch, name, size):
    keys, text = SCREENS[name]
    monkeypatch.setattr(Library, "held", lambda _: [HELD] if name in ("breakpoint", "editor") else [])

    async def reach(pilot):
        await pilot.app.poll_held()
        await settle(pilot)
        user = User(pilot)
        await user.press(keys)
        assert text in user.sees

    assert snap_compare(app_for(Path("new.db") if name == "empty" else shop), terminal_size=size, run_before=reach)
