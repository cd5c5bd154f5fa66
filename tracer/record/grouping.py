"""Which run a request belongs to, judged from the request alone."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from tracer.model import Attempt, Decision, Turn, text_of
from tracer.record.builder import RunBuilder
from tracer.record.history import Offered, last_answer, parts_of
from tracer.record.likeness import (
    Likeness,
    blocks_in,
    holds_exactly,
    resembles,
    same_calls,
    same_first_setup,
    same_setup,
    uses_in,
    words_of,
)
from tracer.record.reading import Asked
from tracer.rules import Checker
from tracer.wire import WireMessage

_TELLING_LENGTH = 80
"""Shorter words than this, such as "Done.", can come from any conversation."""
_TELLING_ID = 16
"""Shorter call ids than this, such as "call_0" or none at all, are not unique."""
_LOOK_BACK = 200
_RECENT_RUNS = 32
_RETRY_SECONDS = 600


@dataclass(eq=False)
class LiveRun:
    """A run that later requests may continue."""

    builder: RunBuilder
    checker: Checker | None
    scope: Hashable
    """Requests with different scopes, such as different names, never share a run."""
    last: Asked | None = None
    seen_at: float = 0
    weight: int = 0
    """Roughly the bytes that it holds."""
    keys: list[Hashable] = field(default_factory=list)


@dataclass(slots=True)
class Match:
    live: LiveRun
    evidence: str
    after: Offered | None = None
    """The answer that a request with server-held history continues."""


class Grouper:
    """Indexes each run by its latest answers and by the last thing that it was told."""

    def __init__(self) -> None:
        self._index: dict[Hashable, dict[LiveRun, None]] = {}

    def update(self, live: LiveRun) -> None:
        self.remove(live)
        history = live.builder.history
        live.keys = [("told", _told(history.messages, len(history.messages)))]
        said = last_answer(history.messages)
        if said and said.stop == len(history.messages):
            live.keys.append(("prefilled", said.start, _told(history.messages, said.start)))
        if live.builder.run.turn_count > 1:
            live.keys.append(("before", _told(history.messages, said.stop)))
        if live.builder.run.turn_count and not said:
            live.keys.append(_opening(history.messages))
        for answer in history.latest:
            live.keys += [("response", answer.response_id), *answer.steps]
        if live.last is not None and live.last.meaning.conversation:
            live.keys.append(("conversation", live.last.meaning.conversation))
        last = live.builder.last
        worked = live.builder.run.call_count and isinstance(last, Turn) and not last.call_count
        if worked and last is not None and len(last.text) >= _TELLING_LENGTH:
            live.keys.append("may be a summary")
        for key in live.keys:
            self._index.setdefault(key, {})[live] = None

    def remove(self, live: LiveRun) -> None:
        for key in set(live.keys):
            del self._index[key][live]
            if not self._index[key]:
                del self._index[key]
        live.keys = []

    def find(self, asked: Asked, scope: Hashable, now: float | None) -> Match | None:
        """Take the strongest evidence there is. `None` starts a run."""
        if match := self._by_response(asked, scope):
            return match
        for live in self._runs([("conversation", asked.meaning.conversation)], scope):
            return Match(live, "conversation id", next(reversed(live.builder.history.latest), None))
        messages = asked.messages
        if asked.meaning.server_held:
            return self._repeated(asked, scope, now)
        said = last_answer(messages)
        if not said:
            return (
                self._repeated(asked, scope, now) or self._after_denial(asked, scope) or self._by_summary(asked, scope)
            )
        return (
            self._by_echo(asked, said, scope)
            or self._repeated(asked, scope, now)
            or self._by_prefix(asked, said, scope)
            or self._after_prefill(asked, said, scope)
            or self._without_answer(asked, said, scope)
            or self._after_gap(asked, said, scope)
            or self._after_denial(asked, scope)
        )

    def _runs(self, keys: Iterable[Hashable], scope: Hashable) -> Iterator[LiveRun]:
        """The latest first, since mocks and replays reuse ids."""
        for key in keys:
            yield from (live for live in reversed(self._index.get(key, {})) if live.scope == scope)

    def _by_response(self, asked: Asked, scope: Hashable) -> Match | None:
        previous = asked.meaning.previous_id
        if previous is None:
            return None
        matches = [
            Match(live, "response id", answer)
            for live in self._runs([("response", previous)], scope)
            for answer in live.builder.history.latest
            if answer.response_id == previous
        ]
        answered = {block.get("tool_use_id") for message in asked.messages[-8:] for block in message.blocks}
        return max(
            matches, key=lambda m: any(c.id in answered for c in m.live.builder.open_calls.values()), default=None
        )

    def _by_echo(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """The request sends back a run's latest answer."""
        messages = asked.messages
        parts = parts_of(messages[said.start : said.stop])
        calls = [part for part in parts if _is_call(part)]
        candidates = list(dict.fromkeys(self._runs(calls or parts, scope)))
        if not candidates:
            return None
        if calls and len(candidates) == 1 and len(str(uses_in(messages, said)[0].get("id"))) >= _TELLING_ID:
            return Match(candidates[0], "call id")
        ranked = ((Likeness.of(live.builder, asked, said), live) for live in candidates)
        likeness, best = max(ranked, key=lambda pair: pair[0])
        if calls:
            return Match(best, "call id") if likeness.whole or likeness.same_question or likeness.same_calls else None
        telling = likeness.same_words or sum(len(repr(part)) for part in parts) >= _TELLING_LENGTH
        # A worked example in a prompt can read just like the answer that the prompt got.
        is_example = best.builder.history.shared(messages, verbatim=False) >= said.stop
        return Match(best, "answer") if likeness.whole or (telling and not is_example) else None

    def _repeated(self, asked: Asked, scope: Hashable, now: float | None) -> Match | None:
        """The same request again: a retry after a failure or, in mid-run, a client that wants another answer."""
        messages, again = asked.messages, None
        for live in self._runs([("told", _told(messages, len(messages)))], scope):
            builder = live.builder
            resent = live.last is not None and live.last.params is asked.params and live.last.messages == messages
            if not (resent or holds_exactly(builder, messages, len(messages))):
                continue
            if isinstance(builder.last, Attempt):
                recent = (now or 0) - (builder.run.ended_at or now or 0) < _RETRY_SECONDS
                if builder.run.turn_count or (recent and same_setup(live.builder, asked)):
                    return Match(live, "retry")
            elif builder.run.turn_count > 1 and same_setup(live.builder, asked):
                again = again or Match(live, "asked again")
        return again

    def _by_prefix(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """The request goes on from a run's history, but with the answer reworded or its calls renumbered."""
        messages, fitting = asked.messages, []
        for live in self._runs([("told", _told(messages, said.start))], scope):
            last = live.builder.last
            if last is None or not holds_exactly(live.builder, messages, said.start):
                continue
            # Equal first messages alone do not prove one run. But a client can go on from half an answer.
            broke_off = isinstance(last, Attempt) and last.content and same_setup(live.builder, asked)
            if last.turn > 1 or broke_off or resembles(last.content, blocks_in(messages, said)):
                fitting.append(live)
        best = max(fitting, key=lambda live: same_calls(live.builder, uses_in(messages, said)), default=None)
        return None if best is None else Match(best, "prefix")

    def _after_prefill(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """The client began a run's latest answer itself, and sends that back joined to what the model added."""
        messages = asked.messages
        if said.stop == len(messages):  # it has begun the next answer too
            said = last_answer(messages[: said.start])
        for live in self._runs([("prefilled", said.start, _told(messages, said.start))], scope):
            last, shared = live.builder.last, live.builder.history.shared(messages, verbatim=False)
            if last is not None and shared >= said.start and resembles(last.content, blocks_in(messages, said)):
                return Match(live, "prefix")
        return None

    def _without_answer(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """The client left out a run's latest answer: it threw that away, never got it, or asked for it on the side."""
        messages = asked.messages
        since = parts_of(messages[said.stop :])
        for live in self._runs([("before", _told(messages, said.stop))], scope):
            history = live.builder.history
            told = parts_of(history.messages[said.stop :])
            extends = since not in (told, []) and all(old == new for old, new in zip(told, since, strict=False))
            is_back = not same_setup(live.builder, asked) and same_first_setup(live.builder, asked)
            if history.shared(messages, verbatim=False) >= said.stop and (extends or is_back):
                return Match(live, "prefix")
        return None

    def _after_gap(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """A run's latest call stands further back in the history, so turns since then went unrecorded."""
        earlier = asked.messages[max(0, said.start - _LOOK_BACK) : said.start]
        calls = [part for part in reversed(parts_of(earlier)) if _is_call(part)]
        for live in self._runs(calls, scope):
            if holds_exactly(live.builder, asked.messages, len(live.builder.history.messages)):
                return Match(live, "gap")
        return None

    def _after_denial(self, asked: Asked, scope: Hashable) -> Match | None:
        """A guardrail kept a run's first answer from the client, which then added to the same opening."""
        for live in islice(self._runs([_opening(asked.messages)], scope), _RECENT_RUNS):
            builder = live.builder
            since = builder.steps[builder.last.index :] if builder.last else []
            if any(isinstance(step, Decision) and step.verdict == "deny" and step.by != "client" for step in since):
                told, parts = parts_of(builder.history.messages), parts_of(asked.messages)
                if parts[: len(told)] == told != parts:
                    return Match(live, "prefix")
        return None

    def _by_summary(self, asked: Asked, scope: Hashable) -> Match | None:
        """Compaction by the client: a new history that opens with the last answer of a run that used tools."""
        opening = "".join(text_of(message.blocks) for message in asked.messages[:2])
        for live in islice(self._runs(["may be a summary"], scope), _RECENT_RUNS):
            last, same_agent = live.builder.last, same_first_setup(live.builder, asked)
            # A final answer follows tool results; a summary follows a request for one.
            was_asked = any(map(words_of, live.builder.history.messages[-1:]))
            if same_agent and was_asked and last is not None and last.text.strip() in opening:
                return Match(live, "summary")
        return None


def _told(messages: list[WireMessage], stop: int) -> Hashable:
    return messages[stop - 1].parts if stop else ()


def _opening(messages: list[WireMessage]) -> Hashable:
    """Chat's system messages come first, and have no parts."""
    return "opening", next((message.parts[0] for message in messages if message.parts), None)


def _is_call(part: Hashable) -> bool:
    return isinstance(part, tuple) and part[0] == "call"
