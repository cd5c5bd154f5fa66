"""What `Database` offers for analysing many runs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tracer.store import RunFilter, Store

if TYPE_CHECKING:
    import pandas as pd

    from tracer.notebook.frames import Parameters
    from tracer.notebook.plots import Plots
    from tracer.notebook.summary import Summary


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

        which = self._chosen(conditions) if view in ("runs", "findings") or "rule" in conditions else None
        return frame(self.store, view, which or RunFilter(**conditions))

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
        which = RunFilter(**conditions)
        self.refresh(replace(which, rule=None))
        return which
