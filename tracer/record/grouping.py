"""Which run a request belongs to, judged from the request alone."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tracer.model import Attempt, Block, Call, Setup, Turn, text_of
from tracer.record.builder import RunBuilder
from tracer.record.history import Offered, last_answer, parts_of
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
        if live.builder.run.turn_count > 1:
            live.keys.append(("before", _told(history.messages, last_answer(history.messages).stop)))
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
            return self._repeated(asked, scope, now) or self._by_summary(asked, scope)
        return (
            self._by_echo(asked, said, scope)
            or self._repeated(asked, scope, now)
            or self._by_prefix(asked, said, scope)
            or self._without_answer(asked, said, scope)
            or self._after_gap(asked, said, scope)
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
        uses = _uses(messages, said)
        if calls and len(candidates) == 1 and len(str(uses[0].get("id"))) >= _TELLING_ID:
            return Match(candidates[0], "call id")
        likeness, best = max(((_likeness(live, asked, said), live) for live in candidates), key=lambda pair: pair[0])
        telling = likeness.same_calls if calls else sum(len(repr(part)) for part in parts) >= _TELLING_LENGTH
        if likeness.whole or likeness.same_question or telling:
            return Match(best, "call id" if calls else "answer")
        return None

    def _repeated(self, asked: Asked, scope: Hashable, now: float | None) -> Match | None:
        """The same request again: a retry after a failure or, in mid-run, a client that wants another answer."""
        messages, again = asked.messages, None
        for live in self._runs([("told", _told(messages, len(messages)))], scope):
            builder = live.builder
            resent = live.last is not None and live.last.params is asked.params and live.last.messages == messages
            if not (resent or builder.history.shared(messages, verbatim=False) == len(messages) == _length(live)):
                continue
            if isinstance(builder.last, Attempt):
                recent = (now or 0) - (builder.run.ended_at or now or 0) < _RETRY_SECONDS
                if builder.run.turn_count or (recent and _same_setup(live, asked)):
                    return Match(live, "retry")
            elif builder.run.turn_count > 1 and _same_setup(live, asked):
                again = again or Match(live, "asked again")
        return again

    def _by_prefix(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """The request goes on from a run's history, but with the answer reworded or its calls renumbered."""
        messages, fitting = asked.messages, []
        echo = [block for message in messages[said.start : said.stop] for block in message.blocks]
        for live in self._runs([("told", _told(messages, said.start))], scope):
            last = live.builder.last
            if last is None or not live.builder.history.shared(messages, verbatim=False) == _length(live) == said.start:
                continue
            # Equal first messages alone do not prove one run. But a client can go on from half an answer.
            broke_off = isinstance(last, Attempt) and last.content and _same_setup(live, asked)
            if last.turn > 1 or broke_off or _resembles(last.content, echo):
                fitting.append(live)
        best = max(fitting, key=lambda live: _same_calls(live, _uses(messages, said)), default=None)
        return None if best is None else Match(best, "prefix")

    def _without_answer(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """The client threw a run's latest answer away, or never got it, and added words to the same history."""
        messages = asked.messages
        since = parts_of(messages[said.stop :])
        for live in self._runs([("before", _told(messages, said.stop))], scope):
            history = live.builder.history
            told = parts_of(history.messages[said.stop :])
            if history.shared(messages, verbatim=False) >= said.stop and since[: len(told)] == told != since:
                return Match(live, "prefix")
        return None

    def _after_gap(self, asked: Asked, said: range, scope: Hashable) -> Match | None:
        """A run's latest call stands further back in the history, so turns since then went unrecorded."""
        earlier = asked.messages[max(0, said.start - _LOOK_BACK) : said.start]
        calls = [part for part in reversed(parts_of(earlier)) if _is_call(part)]
        for live in self._runs(calls, scope):
            if live.builder.history.shared(asked.messages, verbatim=False) == _length(live):
                return Match(live, "gap")
        return None

    def _by_summary(self, asked: Asked, scope: Hashable) -> Match | None:
        """Compaction by the client: a new history that opens with the last answer of a run that used tools."""
        opening = "".join(text_of(message.blocks) for message in asked.messages[:2])
        for live in islice(self._runs(["may be a summary"], scope), _RECENT_RUNS):
            last, first = live.builder.last, live.builder.steps[0]
            same_agent = isinstance(first, Setup) and first.system == asked.meaning.system
            if same_agent and last is not None and last.text.strip() in opening and _was_asked_in_words(live):
                return Match(live, "summary")
        return None


def renumbered(live: LiveRun, asked: Asked) -> list[tuple[Call, str]]:
    """The last turn's calls that the request sends back under new ids, as clients do where the server gave none."""
    builder = live.builder
    uses = _uses(asked.messages, last_answer(asked.messages))
    ids = [str(use.get("id")) for use in uses]
    if not (builder.history.offered and None in map(builder.find_call, ids) and _same_calls(live, uses)):
        return []
    return [(call, new) for call, new in zip(_latest_calls(live), ids, strict=True) if builder.find_call(new) is None]


def _uses(messages: list[WireMessage], said: range) -> list[Block]:
    return [block for place in said for block in messages[place].blocks if block.get("type") == "tool_use"]


def _latest_calls(live: LiveRun) -> list[Call]:
    latest = live.builder.history.latest
    turn = live.builder.steps[latest[-1].turn_step] if latest else None
    return turn.calls if isinstance(turn, Turn) else []


def _same_calls(live: LiveRun, uses: list[Block]) -> bool:
    made = [(call.name.rpartition(".")[2], call.arguments) for call in _latest_calls(live)]
    return made == [(str(use.get("name")).rpartition(".")[2], use.get("input", {})) for use in uses]


def _was_asked_in_words(live: LiveRun) -> bool:
    """A final answer follows tool results; a summary follows a request for one."""
    return any(block.get("type") == "text" for block in live.builder.history.messages[-1].blocks)


def _length(live: LiveRun) -> int:
    return len(live.builder.history.messages)


def _told(messages: list[WireMessage], stop: int) -> Hashable:
    return messages[stop - 1].parts if stop else ()


def _is_call(part: Hashable) -> bool:
    return isinstance(part, tuple) and part[0] == "call"


def _same_setup(live: LiveRun, asked: Asked) -> bool:
    setup, params = live.builder.setup, asked.meaning
    return params.inherits_setup or setup is None or setup.system == params.system


class _Likeness(NamedTuple):
    """How well a request that echoes a run's answer fits that run, the weightiest evidence first."""

    same_calls: bool
    whole: bool
    same_question: bool
    same_setup: bool
    shared: int


def _likeness(live: LiveRun, asked: Asked, said: range) -> _Likeness:
    history, messages = live.builder.history, asked.messages
    after = history.latest[-1].after
    shared = history.shared(messages, verbatim=False)
    question = parts_of(history.messages[max(0, after - 1) : after])
    same_question = any(part in question for part in parts_of(messages[max(0, said.start - 1) : said.start]))
    if shared < after:
        shared = len(set(parts_of(history.messages)) & set(parts_of(messages))) - len(messages)
    same_calls = _same_calls(live, _uses(messages, said))
    return _Likeness(same_calls, shared >= after == said.start, same_question, _same_setup(live, asked), shared)


def _resembles(answer: list[Block], echo: list[Block]) -> bool:
    if any(_resembles(block["content"], echo) for block in answer if block.get("type") == "choice"):
        return True
    called, recalled = ([b.get("name") for b in each if b.get("type") == "tool_use"] for each in (answer, echo))
    if recalled:
        return called == recalled
    words, echoed = ("".join(str(block.get("text", "")) for block in each).strip() for each in (answer, echo))
    return bool(words and echoed) and (words in echoed or echoed in words)
