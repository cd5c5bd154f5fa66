"""What `Database` offers for analysing many runs."""

from dataclasses import replace
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from tracer.errors import TracerError
from tracer.store import RunFilter, Store

if TYPE_CHECKING:
    import pandas as pd

    from tracer.notebook.frames import Parameters
    from tracer.notebook.plots import Plots
    from tracer.notebook.summary import Summary


def run_filter(conditions: dict[str, Any]) -> RunFilter:
    """SQLite compares values of any two types without complaint, so a date left as it is would match no run."""
    times: dict[str, Any] = {
        name: _seconds(name, conditions[name]) for name in ("since", "before") if name in conditions
    }
    return RunFilter(**{**conditions, **times})


def _seconds(name: str, moment: float | str | date | None) -> float | None:
    if not isinstance(moment, str | date):
        return moment
    try:
        return datetime.fromisoformat(str(moment)).timestamp()
    except ValueError:
        raise TracerError(f"{name}= takes a date, a datetime or seconds since the epoch, not {moment!r}.") from None


class Overview:
    """`conditions` choose runs, and are those of `RunFilter`: `name=`, `tags=`, `since=`, `status=` and so on."""

    @property
    def store(self) -> Store:
        raise NotImplementedError

    def refresh(self, which: RunFilter) -> None:
        raise NotImplementedError

    def frame(self, view: str, /, **conditions: Any) -> "pd.DataFrame":
        """A typed frame of `runs`, `turns`, `calls`, `decisions` or `findings`."""
        from tracer.notebook.frames import frame

        needs_findings = view in ("runs", "findings") or "rule" in conditions
        which = self._chosen(conditions) if needs_findings else run_filter(conditions)
        return frame(self.store, view, which)

    def sql(self, query: str, params: "Parameters" = ()) -> "pd.DataFrame":
        """Run one read-only SQL statement over those five views."""
        from tracer.notebook.frames import sql

        self.refresh(RunFilter())
        return sql(self.store, query, params)

    def stats(self, **conditions: Any) -> "Summary":
        """The aggregates that `tracer stats` prints. Its `plot` draws them."""
        from tracer.notebook.summary import Summary

        return Summary(self.store, self._chosen(conditions))

    @property
    def plot(self) -> "Plots":
        """Plots over all runs: `.tools()`, `.findings()` and `.cost()`."""
        return self.stats().plot

    def _chosen(self, conditions: dict[str, Any]) -> RunFilter:
        which = run_filter(conditions)
        self.refresh(replace(which, rule=None))
        return which
