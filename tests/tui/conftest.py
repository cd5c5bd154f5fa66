import time
from pathlib import Path

import pytest

from tests.tui.support import bad_run, good_run, save


@pytest.fixture(autouse=True)
def same_everywhere(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("TZ", "UTC")
        for name in ("NO_COLOR", "TRACER_THEME"):
            patch.delenv(name, raising=False)
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def shop(db):
    """A bad run and, a day older, a good one. The path is relative, since the screen shows it."""
    save(db, good_run(), bad_run())
    return Path(db.name)
