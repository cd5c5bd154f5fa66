"""What a conversation's history holds now, and which of a request's messages are news."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from msgspec import Struct

from tracer.model import Call, Json
from tracer.wire import WireMessage

Pool = defaultdict[Hashable, deque[int]]


class Offered(Struct, eq=False):
    """An answer that the client has been given and may send back."""

    response_id: str | None
    messages: list[WireMessage]
    after: int
    """How many messages its request had."""
    turn_step: int
    calls: Sequence[Call]
    _steps: dict[Hashable, int] | None = None

    @property
    def steps(self) -> dict[Hashable, int]:
        """The step behind each of its parts. A history that is only added to never asks."""
        if self._steps is None:
            self._steps = dict.fromkeys(parts_of(self.messages), self.turn_step)
            self._steps.update({("call", call.id): call.index for call in self.calls})
        return self._steps


@dataclass(slots=True)
class Change:
    """How a new tail relates to the one that it replaces."""

    carried: list[list[int | None]] = field(default_factory=list)
    """For each part of each new message: the step that already holds it."""
    fresh_from: int = 0
    """Messages before this one come before the model's last words, so they are not this turn's news."""
    dropped: list[int] = field(default_factory=list)


def last_answer(messages: Sequence[WireMessage]) -> range:
    """Where the model last spoke; one answer can span messages. A trailing one is a prefill or a paused turn."""
    stop = len(messages)
    while stop and messages[stop - 1].role != "assistant":
        stop -= 1
    start = stop
    while start and messages[start - 1].role == "assistant":
        start -= 1
    return range(start, stop)


def parts_of(messages: Iterable[WireMessage]) -> list[Hashable]:
    return [part for message in messages for part in message.parts]


class History:
    def __init__(self, stored: list[Json]) -> None:
        self.messages: list[WireMessage] = []
        self.offered: list[Offered] = []
        """Answers to the current history that have not come back yet: several if the client asked again."""
        self.latest: list[Offered] = []
        """The same, but kept until the next answer, since the request that brought them back may fail."""
        self._steps: list[list[int] | Offered] = []
        """For each message: the step behind each part, or the answer that knows them."""
        self._stored = stored
        self._places: dict[WireMessage, int] = {}
        self._last_sent: list[WireMessage] = []
        self._unchanged = 0

    def shared(self, messages: list[WireMessage], *, verbatim: bool) -> int:
        """The length of the prefix that `messages` shares with the history."""
        mine = self.messages
        length = max(0, min(len(mine), len(messages)) - 4)
        if mine[:length] != messages[:length]:  # compares by identity, at C speed
            length = 0
        for old, new in zip(mine[length:], messages[length:], strict=False):
            if old is not new and (verbatim or old.parts != new.parts):
                break
            length += 1
        return length

    def offer(self, answer: Offered) -> None:
        self.offered.append(answer)
        self.latest = list(self.offered)

    def accept(self) -> bool:
        """Take back the one answer on offer as it was given, which is the usual case and needs no matching."""
        if len(self.offered) != 1 or self.offered[0].after != len(self.messages):
            return False
        answer = self.offered.pop()
        for message in answer.messages:
            self.append(message, answer)
        return True

    def append(self, message: WireMessage, steps: list[int] | Offered) -> None:
        self.messages.append(message)
        self._steps.append(steps)

    def compare(self, keep: int, tail: list[WireMessage]) -> Change:
        """Match what follows the first `keep` messages against the old tail and the answers on offer."""
        old: Pool = defaultdict(deque)
        before, wanted = set[int](), set(parts_of(tail))
        has_answers = any(message.role == "assistant" for message in tail)
        has_results = any(block.get("type") == "tool_result" for message in tail for block in message.blocks)
        for message, steps in zip(self.messages[keep:], self._steps[keep:], strict=True):
            # After a compaction, nothing can match an answer or a result.
            if isinstance(steps, Offered):
                if not has_answers:
                    before.update(range(steps.turn_step, steps.turn_step + 1 + len(steps.calls)))
                    continue
                steps = [steps.steps[part] for part in message.parts]
            before.update(steps)
            if len(steps) == 1 and not has_results and message.blocks[0].get("type") == "tool_result":
                continue
            if not wanted.isdisjoint(message.parts):
                for part, step in zip(message.parts, steps, strict=True):
                    old[part].append(step)
        said = last_answer(tail)
        echoed = self._echoed(tail[said.start : said.stop])
        is_prefill = echoed is None and said.stop == len(tail)
        change = Change(fresh_from=last_answer(tail[: said.start]).stop if is_prefill else said.stop)
        for place, message in enumerate(tail):
            if echoed is None or place < said.start:
                change.carried.append([old[part].popleft() if old[part] else None for part in message.parts])
            elif place < said.stop:
                change.carried.append([_echo(echoed, part, old) for part in message.parts])
            else:
                change.carried.append([None] * len(message.parts))
        kept = {step for steps in change.carried for step in steps}
        if echoed is not None or before - kept or None in kept:
            for answer in self.offered:
                if answer is not echoed and answer.steps:
                    before |= {answer.turn_step, *answer.steps.values()}
            self.offered = []
        change.dropped = sorted(before - kept)
        return change

    def _echoed(self, said: list[WireMessage]) -> Offered | None:
        parts = parts_of(said)
        for answer in reversed(self.offered):
            if any(part in answer.steps for part in parts):
                return answer
        return None

    def replace(self, keep: int, tail: list[WireMessage], steps: list[list[int]]) -> None:
        self._unchanged = min(self._unchanged, keep)
        self.messages[keep:] = tail
        self._steps[keep:] = steps

    def forget_past(self) -> None:
        """No message that has left the history will come back."""
        self._places = {message: self._places[message] for message in self.messages if message in self._places}

    def take_delta(self) -> list[int | tuple[int, int]]:
        """The history as a change to the last one taken: `Request.history`."""
        keep, sent, places, stored = self._unchanged, self._last_sent, self._places, self._stored
        earlier = dict(zip(sent[keep:], count(keep))) if keep < len(sent) else None
        delta: list[int | tuple[int, int]] = [(0, keep)] if keep else []
        sent[keep:] = tail = self.messages[keep:]
        for message in tail:
            if earlier is None or (place := earlier.get(message)) is None:
                delta.append(place := places.setdefault(message, len(stored)))
                if place == len(stored):
                    stored.append(message.raw)
            elif delta and isinstance(delta[-1], tuple) and delta[-1][1] == place:
                delta[-1] = (delta[-1][0], place + 1)
            else:
                delta.append((place, place + 1))
        self._unchanged = len(sent)
        return delta


def _echo(answer: Offered, part: Hashable, old: Pool) -> int | None:
    """Clients trim and rejoin the model's words, so other words still count as that turn. A call does not."""
    if part in answer.steps:
        return answer.steps[part]
    if old[part]:
        return old[part].popleft()
    return None if isinstance(part, tuple) and part[0] == "call" else answer.turn_step
