from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, cast

from msgspec import Struct

from tracer.analysis.jobs import has_ended, looks_pending, shows_job, waits, watches_job
from tracer.analysis.outcome import came_up_empty, complaint_in, says_malformed
from tracer.analysis.provenance import Provenance
from tracer.analysis.provenance.values import action_of
from tracer.analysis.repeats import (
    call_key,
    could_mend,
    error_key,
    is_blind_retry,
    is_cosmetic,
    is_gesture,
    is_guess,
    is_variant,
    same_error,
    same_moment,
    steady,
)
from tracer.model import Call, Decision, Evidence, Finding, Message, Notice, Result, Status, Step, Turn, has_media
from tracer.rules._calls import Calls
from tracer.rules.base import Rule
from tracer.text import one_line, plural

if TYPE_CHECKING:
    from tracer.rules.checker import Checker

_SHOWN = 4
_CHANGES_KEPT = 8
_FIXES = {
    "failing": "Say in the error whether a retry can help and what to do instead, and cap repeats in the loop.",
    "same": "Say in the result what it means and what can be done next, and cap repeats in the loop.",
    "polling": "Give the polling a deadline, or offer a tool that waits until the job ends.",
}


class Try(Struct):
    step: int
    result: int


class Streak(Struct):
    """Tries that came out alike."""

    tries: list[Try]
    unbroken: int = 1
    """How many of the last ones had nothing new between them."""
    episode: "Episode | None" = None


@dataclass(slots=True, eq=False)
class Episode:
    """A finding and the calls in it, of one streak or of several that overlap."""

    finding: Finding
    headline: str
    siblings: Sequence[Step]
    steps: list[int] = field(default_factory=list)
    tools: dict[str, None] = field(default_factory=dict)
    wasted: dict[int, int] = field(default_factory=dict)
    tokens: int = 0

    def add(self, call: Call, wasted: int = 0) -> None:
        place = bisect_left(self.steps, call.index)
        if call.index not in self.wasted:
            self.steps.insert(place, call.index)
            self.finding.calls.insert(place, call.id)
            self.tools[call.name] = None
        self.tokens += wasted - self.wasted.get(call.index, 0)
        self.wasted[call.index] = wasted

    def remove(self, call: Call) -> None:
        place = bisect_left(self.steps, call.index)
        self.tokens -= self.wasted.pop(call.index)
        del self.steps[place], self.finding.calls[place]

    def describe(self) -> Finding:
        cycle = f" in a cycle of {', '.join(islice(self.tools, 4))}" if len(self.tools) > 1 else ""
        self.finding.message = (
            f"{self.headline}: {len(self.steps):,} calls{cycle} made no progress"
            f" and wasted about {plural(self.tokens, 'token')}."
        )
        shown = self.steps if len(self.steps) <= _SHOWN else [*self.steps[: _SHOWN - 1], self.steps[-1]]
        known = {evidence.step: evidence for evidence in self.finding.evidence}
        self.finding.evidence = [known.get(index) or _evidence(cast(Call, self.siblings[index])) for index in shown]
        return self.finding


class RetryLoop(Rule):
    """Calls repeat without progress.

    ## What it flags

    Three or more calls with nothing between them that could change the outcome:

    - The same call gets the same result, side by side or in a cycle with other calls. Clocks, durations and
      request IDs are set aside.
    - One tool fails in the same way while its arguments change only by a little, or by guessing. A failure counts
      also inside a wrapper or a batch that reports success. So does finding nothing, for a made-up ID or for a search
      that changes only in case or spacing.
    - Polling has gone on for fifty calls with no change in the answer.

    There is one finding for each episode, with the tokens that the repeats used.

    It does not flag polling a job that has not said that it is over, reading such a job's output, paging, one tool
    used for several different things, trying other choices when one is taken, a check that is run again after a
    change, or two attempts. A call that succeeds and is repeated after the user spoke, or after something new was
    learnt, is flagged only from the fifth time; so is a key press. A to-do list, a message or a write to another
    record is no change that could mend a failure.

    ## Why it matters

    Each repeat sends the whole conversation again and learns nothing. Without a cap the loop ends only when the
    budget does.

    ## Example

    ```text
    get_policy(topic="refunds") -> Error: upstream unavailable (request 7f3a01)
    get_policy(topic="refunds") -> Error: upstream unavailable (request 91bc44)
    get_policy(topic="refunds") -> Error: upstream unavailable (request c07e52)
    ```

    ## How to fix it

    Make the error say whether a retry can help, and what to do instead. Retry transient faults inside the tool,
    with a delay. With `retry-loop = "deny"` in a policy, the next repeat is stopped before it runs.

    ## Options

    - `repeats`: how many calls make a loop (3).
    - `polls`: how many unchanged answers make polling a loop (50).
    """

    name = "retry-loop"
    defaults: ClassVar[dict[str, Any]] = {"repeats": 3, "polls": 50}

    def __init__(self, checker: "Checker") -> None:
        super().__init__(checker)
        self.calls, self.provenance = checker.shared(Calls), checker.shared(Provenance)
        self._repeats = max(2, self.options["repeats"])
        self._same: dict[int, Streak] = {}
        self._failing: dict[str, dict[int, Streak]] = {}
        self._empty: Streak | None = None
        self._open: dict[int | None, tuple[Call, int]] = {}
        self._episode: Episode | None = None
        self._undescribed: set[Episode] = set()
        self._previous: tuple[Call, Result] | None = None
        self._forgotten: set[int] = set()
        self._watches_job: dict[int, bool] = {}
        self._changes: deque[tuple[int, Call | None]] = deque([(-1, None)], maxlen=_CHANGES_KEPT)
        """The latest steps at which the world may have changed, each with the call that did it, if one did."""
        # The latest steps at which the model learnt something, the user spoke, time passed.
        self._learnt = self._spoke = self._waited = -1

    def on_message(self, message: Message) -> None:
        # Text in tags is the client's own, such as a reminder that it adds to every turn.
        if message.role == "user" and not message.text.lstrip().startswith("<"):
            self._spoke = message.index

    def on_notice(self, notice: Notice) -> None:
        self._forgotten.update(notice.dropped)
        if notice.reason == "gap":
            self._changes.append((notice.index, None))

    def on_call(self, call: Call) -> None:
        if call.context:
            return
        key = call_key(call)
        self._open[call.index] = call, key
        # A loop that is going round once more is reported before the call runs, so that a policy can stop it.
        streak = self._same.get(key)
        if streak and streak.episode and streak.tries[-1].result >= max(self._changes[-1][0], self._spoke):
            streak.episode.add(call, _cost(call))
            self._describe(streak.episode)

    def on_decision(self, decision: Decision) -> None:
        if decision.call_step not in self._open:
            return
        call, key = self._open[decision.call_step]
        if decision.verdict == "modify":
            self._leave(*self._open.pop(call.index))
            self._changes.append((decision.index, None))
        elif decision.verdict == "deny" and key in self._same and self._same[key].episode:
            # The refusal is no new outcome: the next repeat must be stopped as well.
            del self._open[call.index]

    def on_result(self, result: Result) -> None:
        if result.running or result.context or (opened := self._open.pop(result.call_step, None)) is None:
            return
        call, key = opened
        streak, is_empty = self._same.get(key), not result.failed and self._is_empty(call, result)
        # Looking up a made-up ID fails, also when the tool answers with nothing and not with an error.
        is_futile = result.failed or (is_empty and is_guess(call, self.provenance))
        is_wait = not is_futile and waits(call)
        if streak and self._is_repeat(streak, call, result):
            self._repeat(key, call, result)
        else:
            if streak:
                self._leave(call, key)
            self._same[key] = Streak([Try(call.index, result.index)])
            if not is_futile:
                self._progress(call, result, may_change=streak is None and not is_wait)
        if is_futile:
            self._fail(call, result)
        else:
            if is_empty and result.text:
                self._find_nothing(call, result)
            if self._failing:
                self._failing.pop(action_of(call), None)
            if is_wait:
                self._waited = result.index
        self._previous = call, result

    def on_end(self, status: Status) -> None:
        for episode in self._undescribed:
            self.revised(episode.describe())

    def _describe(self, episode: Episode) -> None:
        """If nobody follows the run, an episode that goes on is described again only at the end."""
        if self.checker.is_followed or not episode.finding.message:
            self.revised(episode.describe())
        else:
            self._undescribed.add(episode)

    def _is_empty(self, call: Call, result: Result) -> bool:
        return self.calls.effects[call.index] != "write" and came_up_empty(result.text)

    def _changed_since(self, step: int, call: Call, result: Result) -> bool:
        """Whether something that could change this call's outcome has happened."""
        changes = [change for index, change in self._changes if index > step]
        if not result.failed or len(changes) == _CHANGES_KEPT:
            return bool(changes)
        return any(change is None or could_mend(change, call, result.text) for change in changes)

    def _progress(self, call: Call, result: Result, *, may_change: bool) -> None:
        effect = self.calls.effects[call.index] if may_change else "read"
        # Another spelling of the command just run changes no more than that did, and may show nothing new.
        if effect != "write" and self._previous and is_variant(self._previous[0], call):
            if self._previous[1].content != result.content:
                self._learnt = result.index
            return
        self._learnt = result.index
        if effect != "read":
            self._changes.append((result.index, call))

    def _is_repeat(self, streak: Streak, call: Call, result: Result) -> bool:
        earlier = cast(Result, result.siblings[streak.tries[-1].result])
        if result.failed:
            return same_error(earlier.text, result.text)
        if not same_moment(cast(Call, call.siblings[streak.tries[-1].step]), call):
            return False
        if earlier.content == result.content:
            return True
        return (
            not has_media(result.content)
            and abs(earlier.tokens - result.tokens) < 20
            and steady(earlier.text) == steady(result.text) != "~"  # a clock that moves is an answer of its own
        )

    def _repeat(self, key: int, call: Call, result: Result) -> None:
        streak, failed = self._same[key], result.failed
        last = streak.tries[-1].result
        is_read = self.calls.effects[call.index] == "read"
        # An action that works each time, such as a click on "next", makes progress when other calls show something new.
        moved = not failed and not is_read and self._learnt > last and len(streak.tries) > 1
        if self._changed_since(last, call, result) or moved or (last in self._forgotten and not failed):
            self._leave(call, key)
            self._same[key] = Streak([Try(call.index, result.index)])
            return
        streak.tries.append(Try(call.index, result.index))
        # In a cycle's first round every call is new; from the second on, none is.
        in_cycle = len(streak.tries) == 3 and self._spoke < streak.tries[0].result
        streak.unbroken = 1 if max(self._learnt, self._spoke) > last else 3 if in_cycle else streak.unbroken + 1
        if len(streak.tries) < self._repeats:
            return
        if looks_pending(result) or (not failed and self._polls(key, call, result, last)):
            kind, is_loop = "polling", len(streak.tries) >= self.options["polls"]
        elif failed:
            kind, is_loop = "failing", True
        else:
            is_plain = streak.unbroken >= self._repeats and not is_gesture(call, result)
            kind, is_loop = "same", is_plain or len(streak.tries) >= self._repeats + 2
        if is_loop or streak.episode:
            self._flag(streak, call, result, kind)

    def _polls(self, key: int, call: Call, result: Result, since: int) -> bool:
        if waits(call) or self._waited > since:
            return True
        if key not in self._watches_job:
            self._watches_job[key] = watches_job(call, self.provenance)
        return (self._watches_job[key] or shows_job(call, result)) and not has_ended(result)

    def _fail(self, call: Call, result: Result) -> None:
        """Follow a tool's failures across changes of its arguments."""
        if looks_pending(result):
            return
        streaks = self._failing.setdefault(action_of(call), {})
        key, attempt = error_key(call, result.text), Try(call.index, result.index)
        streak = streaks.get(key)
        if streak is None or not self._is_blind(streak.tries[-1], call, result):
            streaks[key] = Streak([attempt])
            return
        streak.tries.append(attempt)
        if len(streak.tries) >= self._repeats:
            self._flag(streak, call, result, "failing")

    def _find_nothing(self, call: Call, result: Result) -> None:
        """Follow a search that is only respelled. Other words are another search."""
        streak, attempt = self._empty, Try(call.index, result.index)
        earlier = cast(Call, call.siblings[streak.tries[-1].step]) if streak else call
        is_again = streak and earlier.name == call.name and self._changes[-1][0] < earlier.index
        if streak is None or not (is_again and is_cosmetic(earlier, call)):
            self._empty = Streak([attempt])
            return
        streak.tries.append(attempt)
        if len(streak.tries) >= self._repeats:
            self._flag(streak, call, result, "same")

    def _is_blind(self, last: Try, call: Call, result: Result) -> bool:
        earlier = cast(Call, call.siblings[last.step])
        if earlier.turn != call.turn and says_malformed(result.text):
            return True
        if self._changed_since(last.result, call, result):
            return False
        return is_blind_retry(earlier, call, result.text, self.provenance)

    def _flag(self, streak: Streak, call: Call, result: Result, kind: str) -> None:
        tries = streak.tries[-1:] if streak.episode else streak.tries
        if streak.episode is None:
            if self._episode is None or self._episode.steps[-1] < tries[0].step:
                outcome = {"failing": "kept failing with", "same": "kept returning", "polling": "kept answering"}[kind]
                said = complaint_in(result.text) if result.failed else result.text
                headline = f"{call.name} {outcome} “{one_line(said, 80) or '(nothing)'}”"
                self._episode = Episode(self.report(call, "", _FIXES[kind]), headline, call.siblings)
            streak.episode = self._episode
        for attempt in tries:
            tried, answer = cast(Call, call.siblings[attempt.step]), call.siblings[attempt.result]
            streak.episode.add(tried, 0 if attempt == streak.tries[0] else _cost(tried) + answer.tokens)
        self._describe(streak.episode)

    def _leave(self, call: Call, key: int) -> None:
        """A call that was expected to repeat the loop came out differently."""
        episode = self._same[key].episode if key in self._same else None
        if episode and call.index in episode.wasted:
            episode.remove(call)
            self._describe(episode)


def _cost(call: Call) -> int:
    """The call's share of the request that produced it, or its own size when the trace has no usage."""
    for index in range(call.index - 1, max(-1, call.index - call.parallel - 1), -1):
        if isinstance(turn := call.siblings[index], Turn):
            return (turn.usage.total_tokens or 0) // call.parallel or call.tokens
    return call.tokens


def _evidence(call: Call) -> Evidence:
    return Evidence(text=f"Turn {call.turn}: {call.name}({one_line(call.summary(), 80)})", step=call.index)
