"""A run as users get it: the model, plus conveniences that stand on the layers above it."""

import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, PrivateAttr

from tracer import model
from tracer.api.assertions import Assertions
from tracer.model.run import S
from tracer.store import RunFilter, Store

if TYPE_CHECKING:
    import pandas as pd

    from tracer.analysis.diff import Diff
    from tracer.analysis.ledger import Ledger
    from tracer.notebook.inspector import Inspector
    from tracer.notebook.plots import Plots
    from tracer.notebook.summary import Summary
    from tracer.notebook.widget import Stepper


T = TypeVar("T")


class Listed(list[T]):
    """A list of findings or of steps, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from tracer.notebook.displays import list_html

        return list_html(self)


class Run(Assertions, model.Run):
    __setattr__ = BaseModel.__setattr__  # for the private attributes
    _store: Store | None = PrivateAttr(None)
    _file: Sequence[model.Run] = PrivateAttr(())
    _listed: dict[type, tuple[list[Any], Listed[Any]]] = PrivateAttr(default_factory=dict)
    _stepper: Any = PrivateAttr(None)

    @classmethod
    def of(cls, run: model.Run, store: Store | None = None, *, file: Sequence[model.Run] = ()) -> Self:
        """Its sub-agents are in the `store` that it was loaded from, or among the runs of its `file`."""
        made = cls.model_construct(**{**vars(run), "findings": Listed(run.findings)})
        made._store, made._file = store, file
        return made

    def of_type(self, step_type: type[S]) -> list[S]:
        """Copied only when it has changed, so that `run.calls[i]` in a loop stays cheap."""
        steps = super().of_type(step_type)
        source, listed = self._listed.get(step_type, (None, Listed[S]()))
        if source is not steps or len(listed) != len(steps):
            self._listed[step_type] = steps, (listed := Listed(steps))
        return listed

    @property
    def stepper(self) -> "Stepper":
        """The widget that shows this run in a notebook. `run.stepper.step` reads and sets the selected step."""
        if self._stepper is None:
            from tracer.notebook.extra import require

            require("anywidget", "The stepper")
            from tracer.notebook.widget import Stepper

            self._stepper = Stepper(self._inspector())
        stepper: Stepper = self._stepper
        return stepper

    @property
    def plot(self) -> "Plots":
        """`.context()`, `.cost()`, `.timeline()`, `.tools()` and `.findings()`."""
        return self.stats().plot

    def frame(self, view: str) -> "pd.DataFrame":
        """A typed frame of this run's `turns`, `calls`, `decisions` or `findings`, or its one row of `runs`."""
        from tracer.notebook.frames import frame

        return frame(self._stored(), view, RunFilter(id=self.id))

    def stats(self) -> "Summary":
        """The aggregates that `tracer stats RUN` prints."""
        from tracer.notebook.summary import Summary

        return Summary(self._stored(), RunFilter(id=self.id), self)

    def ledger(self) -> "Ledger":
        """What filled each turn's prompt, and what each result cost to carry."""
        from tracer.analysis.ledger import ledger

        return ledger(self)

    def diff(self, other: model.Run) -> "Diff":
        """Where this run and another first part, and what changed."""
        from tracer.analysis.diff import diff

        return diff(self, other)

    def relatives(self) -> list[model.Run]:
        """The other runs of its family: the top-level run and all of its sub-agents, whichever of them this is."""
        if (store := self._store) is None:
            parents = {run.id: run.parent for run in self._file}
            top = _top(self.id, parents.get)
            return [run for run in self._file if run.id != self.id and _top(run.id, parents.get) == top]
        from tracer.api.database import family_ids

        top = _top(self.id, lambda each: next((row["parent"] for row in store.runs(RunFilter(id=each))), None))
        stored = (each for each in family_ids(store, top) if each != top or store.count(RunFilter(id=top)))
        return [store.load(each) for each in stored if each != self.id]

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if find_spec("anywidget") is not None:
            return self.stepper._repr_mimebundle_(**options)
        from html import escape

        from tracer.notebook.displays import run_html, run_text
        from tracer.notebook.extra import install_command

        advice = f"For the interactive stepper, install the notebook extra: {install_command()}"
        return {"text/html": f"{run_html(self)}<p>{escape(advice)}</p>", "text/plain": f"{run_text(self)}\n{advice}"}

    def _inspector(self) -> "Inspector":
        from tracer.api.database import Database
        from tracer.notebook.inspector import Inspector, among

        if (store := self._store) is None:
            return Inspector(self, among(self._file))
        database = Database(store.path)

        def children_of(run: model.Run) -> list[Run]:
            listed = store.runs(RunFilter(parent=run.id, side=False), descending=False)
            return [database.load(child["id"]) for child in listed]

        return Inspector(self, children_of, store.load)

    def _stored(self) -> Store:
        """A run that came from a file goes into a database in memory, so that the same SQL serves it."""
        if self._store is not None:
            return self._store
        from tracer.store.writer import pack

        store = Store(None)
        store.write([pack(self, checked_with="")])
        return store


def _top(run_id: str, parent_of: Callable[[str], str | None]) -> str:
    seen = {run_id}
    while (parent := parent_of(run_id)) is not None and parent not in seen:
        seen.add(run_id := parent)
    return run_id


if (_ipython := sys.modules.get("IPython")) and (_shell := _ipython.get_ipython()):
    from tracer.notebook.displays import register

    register(_shell)
