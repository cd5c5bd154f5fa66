"""Real runs, drawn step by step. By default a few of each file: TRACER_TEST_ALL=1 takes every one."""

import os

import pytest
from tracer_tui.screens.run import RunScreen
from tracer_tui.widgets.inspector import TABS

from tests.support import SHARED, needs_shared
from tests.tui.support import settle, user_of

ALL = bool(os.environ.get("TRACER_TEST_ALL"))
FILES = sorted((SHARED / "benchmark" / "runs").glob("*"))


@needs_shared
@pytest.mark.parametrize("file", FILES if ALL else FILES[::6], ids=lambda file: file.name)
async def test_a_real_run_can_be_stepped_to_its_end(db, file):
    async with user_of(db, str(file), (130, 30)) as user:
        library = user.app.library
        for listed in library.store.runs(limit=None if ALL else 2):
            await user.app.push_screen(screen := RunScreen(library, listed["id"], 0))
            await settle(user.pilot)
            for index in range(len(screen.run.steps)):
                assert user.step == index
                for tab in (TABS[1 + index % 4], TABS[0]):
                    screen.action_tab(tab)
                    assert len(screen.detail.frame(*screen.detail.size)) > 1
                for canvas in (screen.timeline, screen.key_bar):
                    canvas.frame(*canvas.size)
                screen.action_step(1)
            await user.app.pop_screen()
