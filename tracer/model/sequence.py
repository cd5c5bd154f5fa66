"""A run's steps, and the two questions that a stepper asks of them without reading their bodies."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, overload

from tracer.model.steps import STEP_TYPES, Step

S = TypeVar("S", bound=Step)
LABELS = dict.fromkeys(STEP_TYPES, "name") | {"message": "role", "decision": "verdict", "notice": "reason"}
"""The field that gives each kind's `Row.label`, if it has that field."""


class Row(NamedTuple):
    """A step as a timeline shows it."""

    step: int
    kind: str
    turn: int
    label: str | None
    """The role of a message, the tool of a call or result, a verdict, or a notice's reason."""
    summary: str
    failed: bool
    context: bool
    tokens: int
    duration_ms: float | None
    parallel: int | None

    @classmethod
    def of(cls, step: Step) -> "Row":
        fields = vars(step)
        return cls(
            step.index,
            step.kind,
            step.turn,
            fields.get(LABELS[step.kind]),
            step.summary(),
            step.failed,
            step.context,
            step.tokens,
            fields.get("duration_ms"),
            fields.get("parallel"),
        )


class StepSource(Sequence[Step]):
    """Steps in memory or in a database. Only iterating reads them all."""

    def __init__(self) -> None:
        self._by_type: dict[type[Step], tuple[int, list[Any]]] = {}

    def of_type(self, step_type: type[S]) -> list[S]:
        """Remembered, so that `run.calls[i]` in a loop reads the run once."""
        length, found = self._by_type.get(step_type, (0, []))
        if length != len(self):
            news = self[length:] if length else self
            found += [step for step in news if isinstance(step, step_type) and not step.context]
            self._by_type[step_type] = len(self), found
        return found

    def rows(self, start: int, stop: int) -> list[Row]:
        return [Row.of(step) for step in self[start:stop]]

    def seek(
        self,
        start: int,
        direction: int = 1,
        *,
        kinds: Collection[str] = (),
        failed: bool = False,
        turn: int | None = None,
    ) -> int | None:
        """The nearest step from `start` on, itself included, that meets every condition given."""
        for index in range(start, len(self) if direction > 0 else -1, direction):
            step = self[index]
            if (not kinds or step.kind in kinds) and step.failed >= failed and turn in (None, step.turn):
                return index
        return None


class Steps(StepSource):
    """Steps in memory."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        super().__init__()
        self._steps: list[Step] = []
        for step in steps:
            self.append(step)

    def append(self, step: Step) -> None:
        step.bind(self)
        self._steps.append(step)

    def add(self, step: Step) -> None:
        """Append a new step, and number it."""
        step.index = len(self._steps)
        step.bind(self)
        self._steps.append(step)

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return Steps, (self._steps,)
