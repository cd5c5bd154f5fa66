"""A run as users get it: the model, plus conveniences that stand on the layers above it."""

from typing import TYPE_CHECKING, Self

from pydantic import PrivateAttr

from tracer import model
from tracer.api.assertions import Assertions
from tracer.store import RunFilter, Store

if TYPE_CHECKING:
    import pandas as pd

    from tracer.analysis.stats import Stats


class Run(Assertions, model.Run):
    _store: Store | None = PrivateAttr(None)

    @classmethod
    def of(cls, run: model.Run, store: Store | None = None) -> Self:
        """`store` is the database that the run was loaded from, if any."""
        made = cls.model_construct(**vars(run))
        made._store = store
        return made

    def frame(self, view: str) -> "pd.DataFrame":
        """A typed frame of this run's `turns`, `calls`, `decisions` or `findings`, or its one row of `runs`."""
        from tracer.notebook.frames import frame

        return frame(self._stored(), view, RunFilter(id=self.id))

    def stats(self) -> "Stats":
        """The aggregates that `tracer stats RUN` prints."""
        from tracer.analysis.stats import Stats

        return Stats(self._stored(), RunFilter(id=self.id))

    def _stored(self) -> Store:
        """A run that came from a file goes into a database in memory, so that the same SQL serves it."""
        if self._store is not None:
            return self._store
        from tracer.store.writer import pack

        store = Store(None)
        store.write([pack(self, checked_with="")])
        return store
