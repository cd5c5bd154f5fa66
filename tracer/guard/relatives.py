"""What the other runs of a saved family had spent at each moment, for the caps that they share."""

from collections.abc import Iterator, Sequence

from tracer.guard.limits import Meter, spent_in
from tracer.guard.policy import Policy
from tracer.model import Exchanged, Run, Usage


class Relatives:
    """Runs without times cannot be put in order, so they share nothing."""

    def __init__(self, policy: Policy, run: Run, others: Sequence[Run]) -> None:
        timed = [each for each in (run, *others) if each.started_at is not None and run.started_at is not None]
        self.meter = Meter(policy, min((each.started_at or 0 for each in timed), default=None))
        spending = (spent for other in timed[1:] for spent in _spending(other, run))
        self._to_come = sorted(spending, key=lambda spent: spent[0], reverse=True)

    def catch_up(self, now: float | None) -> None:
        while self._to_come and now is not None and self._to_come[-1][0] <= now:
            self.meter.spend(*self._to_come.pop()[1:])


def _spending(other: Run, run: Run) -> Iterator[tuple[float, Usage, int]]:
    """When, how much, and in how many turns. Only a run that overlaps this one has to be read."""
    if other.turn_count and other.ended_at is not None and other.ended_at < (run.started_at or 0):
        yield other.ended_at, other.usage, other.turn_count
    elif run.ended_at is None or (other.started_at or 0) <= run.ended_at:
        for step in other.steps:
            if isinstance(step, Exchanged) and step.at is not None and (spent := spent_in(step)):
                yield step.at + (step.duration_ms or 0) / 1000, *spent
