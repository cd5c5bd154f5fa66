"""The terminal app."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracer.api.database import Database


def view(database: "Database", run: str | None = None) -> int:
    """Open the run list, or one RUN, until the user quits. Gives the exit status."""
    from tracer_tui.app import TracerApp
    from tracer_tui.library import Library

    app = TracerApp(*Library.open(database.path, run))
    app.run()
    return app.return_code or 0
