"""One conversation of one agent."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, TypeVar, cast

from pydantic import ConfigDict, Field, SkipValidation

from tracer.model.content import Json
from tracer.model.finding import Finding
from tracer.model.plain import Plain
from tracer.model.sequence import Steps, StepSource
from tracer.model.steps import Call, Decision, Exchanged, Response, Step, Turn
from tracer.model.usage import Usage

Status = Literal["running", "complete", "incomplete", "failed"]
S = TypeVar("S", bound=Step)


class Run(Plain):
    """The figures are this run's own, without its children's. Dumping it gives the header alone."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    id: str
    name: str
    source: str = "unknown"
    parent: str | None = None
    parent_call: str | None = None
    """The call of the parent run that started this sub-agent."""
    side: bool = False
    """A helper request of its parent's, such as for a title: counted, but kept out of the way."""
    forked_from: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    status: Status = "complete"
    model: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    turn_count: int = 0
    call_count: int = 0
    usage: Usage = Field(default_factory=Usage)
    """The sum over all turns, and over failed attempts that reported any."""

    findings: list[Finding] = Field(default_factory=list, exclude=True, repr=False)
    steps: StepSource = Field(default_factory=Steps, exclude=True, repr=False)
    messages: Annotated[Sequence[Json], SkipValidation] = Field(default_factory=list, exclude=True, repr=False)
    """Each message of the requests, once, in the provider's own shape."""
    responses: Annotated[Mapping[int, Response], SkipValidation] = Field(default_factory=dict, exclude=True, repr=False)
    """Wire bytes by step. Imported conversations have none."""

    @property
    def turns(self) -> list[Turn]:
        return self.of_type(Turn)

    @property
    def calls(self) -> list[Call]:
        return self.of_type(Call)

    @property
    def decisions(self) -> list[Decision]:
        return self.of_type(Decision)

    def of_type(self, step_type: type[S]) -> list[S]:
        """The steps of one type that this run took, so without those that are only context."""
        return self.steps.of_type(step_type)

    def history(self, step: Exchanged) -> list[Json]:
        """Every message behind a request, also those that the server held."""
        chain = [step.request]
        while (base := chain[-1].base) is not None:
            chain.append(cast(Exchanged, self.steps[base]).request)
        places: list[int] = []
        for request in reversed(chain):
            places = request.places(places)
        return [self.messages[place] for place in places]

    def exchanges(self) -> Iterator[tuple[Exchanged, list[int]]]:
        """Each turn and attempt with its history, as places in `messages`. The list is reused: copy to keep."""
        places: list[int] = []
        for step in self.steps:
            if isinstance(step, Exchanged):
                places = step.request.places(places)
                yield step, places


R = TypeVar("R", bound=Run)


def main_run(runs: Sequence[R]) -> R:
    """The last top-level run; of child runs alone, the first, since parents come first."""
    return next((run for run in reversed(runs) if run.parent is None), runs[0])
