"""The index that says where a value came from. It is fed a step at a time, and rereads a source to place a value."""

import re
import sys
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from tracer.analysis.patterns import lazy
from tracer.analysis.provenance import sources
from tracer.analysis.provenance.lexicon import Lexicon
from tracer.analysis.provenance.nearest import differing, nearest_words
from tracer.analysis.provenance.origin import Kind, Near, Origin
from tracer.analysis.provenance.spelling import bare, locate, pieces, stands_plainly
from tracer.analysis.provenance.statements import statements
from tracer.analysis.provenance.values import Role, Value, is_offered, root_of, values_of
from tracer.analysis.watcher import Watcher
from tracer.model import Call, Decision, Message, Notice, Result, Run, Setup, Step, Tool, Turn

_LATEST_MESSAGES = 20
_LATEST_RESULTS = 8
_AMOUNT = lazy(r"(?=[$€£]|\d+\.\d\d?$)[$€£]? ?(\d[\d,]*)(?:\.(\d+))?")
_NAME = lazy(r"[A-Z][a-z]+(?: [A-Z][a-z]+)+")
_PHONE = lazy(r"\+\d[\d ()-]{9,20}")
_PREFIXED = lazy(r"\W?([A-Za-z_-]*?)[-_]?(0*)(\d+)")


class Sighting(NamedTuple):
    step: Step
    span: tuple[int, int]


class Passed(Struct):
    """What may be an identifier in a call."""

    ungiven: list[Value]
    """Those that likely or surely are one, and are in nothing that the model was given."""
    possible: list[Value]
    """The doubtful ones. They are many, and matter only if the call fails, so they have not been looked up."""


class Provenance(Watcher):
    def __init__(self) -> None:
        self._last: Step | None = None
        self._said = Lexicon(lambda index: sources.given_text(self._steps[index]))
        """Prompts, messages and errors."""
        self._returned = Lexicon(lambda index: sources.given_text(self._steps[index]))
        """Results of calls that succeeded."""
        self._created = Lexicon(lambda index: sources.created_text(self._steps[index]))
        self._own = Lexicon(lambda index: sources.own_text(self._steps[index]))
        """The model's words."""
        self._echoed: dict[bytes, int] = {}
        """Its invented identifiers, where a successful result repeats them."""
        self._latest: deque[tuple[int, str]] = deque(maxlen=_LATEST_RESULTS)
        """Newest first. Most values are copied from one of them, and finding them there spares the lexicon."""
        self._messages: list[int] = []
        self._setups: list[int] = []
        self._tools: dict[str, Tool] = {}
        self._definitions: dict[int, list[tuple[str, bytes, str]]] = {}
        self._dropped: dict[int, int] = {}
        self._blind: tuple[int, str] | None = None
        self._unseen_prompt = sys.maxsize
        self._missed = "", -1
        """The last value that was not found, since where it came from is usually asked next."""
        self._open: dict[int | None, Passed] = {}

    @classmethod
    def of(cls, run: Run) -> "Provenance":
        index = cls()
        for step in run.steps:
            index.feed(step)
        return index

    def catch_up(self) -> None:
        """Do now the reading that would wait for a question, so that no question takes long."""
        for lexicon in (self._said, self._returned, self._created, self._own):
            lexicon.catch_up()

    def on_setup(self, setup: Setup) -> None:
        self._last = setup
        self._setups.append(setup.index)
        self._tools = {tool.name: tool for tool in setup.tools or ()}
        self._said.add(setup.index)

    def on_message(self, message: Message) -> None:
        self._last = message
        if message.role == "assistant":
            self._take_answer(message)
        else:
            self._messages.append(message.index)
            self._said.add(message.index)
        self._look_for_hidden(message)

    def on_turn(self, turn: Turn) -> None:
        self._last = turn
        if not self._messages and self._said.is_empty():
            self._blind = self._blind or (0, "a prompt that the trace does not hold")
        if len(turn.content) > turn.call_count:
            self._take_answer(turn)

    def on_call(self, call: Call) -> None:
        self._last, index = call, call.index
        self._own.add(index)
        self._open[index] = self.passed(call)

    def on_result(self, result: Result) -> None:
        self._last, index, call = result, result.index, result.call_step
        passed = self._open.get(call) if result.running else self._open.pop(call, None)
        if result.failed:
            self._said.add_without(index, self._quoted_guesses(passed, result) if passed else ())
        elif passed and passed.ungiven and call is not None:
            echoes = {bare(value.text) for value in passed.ungiven if value.role >= Role.IDENTIFIER}
            for echo in echoes:
                self._echoed.setdefault(echo, index)
            self._returned.add_without(index, echoes)
            self._created.add_without(call, echoes)
        else:
            self._latest.appendleft((index, result.text))
            self._returned.add(index)
            if passed and call is not None:
                self._created.add(call)
        if not isinstance(result.content, str):
            self._look_for_hidden(result)

    def on_decision(self, decision: Decision) -> None:
        self._last = decision
        if decision.arguments is not None:
            self._said.add(decision.index)

    def on_notice(self, notice: Notice) -> None:
        self._last = notice
        self._dropped.update(dict.fromkeys(notice.dropped, notice.index))
        if notice.prompt_only:
            self._unseen_prompt = min(self._unseen_prompt, notice.index)
        elif notice.reason in ("unseen", "gap"):
            self._blind = self._blind or (notice.index, "history that the trace does not hold")

    def origins(self, step: Step) -> list[Origin]:
        """The values in a call's arguments, or the identifiers and amounts in a turn's answer."""
        if isinstance(step, Call):
            return [self.trace(value, step) for value in values_of(step, self._tools)]
        if not isinstance(step, Turn):
            return []
        stated = {each.text: each for each in statements(step.text)}.values()
        # The provider's own tools run within the turn, before the words that quote them.
        before = step.index + bool(sources.served(step.content))
        return [self.origin(each.text, before, identifier=each.labelled) for each in stated]

    def origin(self, value: str, before: int | None = None, *, identifier: bool = True) -> Origin:
        """Where a value stood before the step with this index; by default, anywhere so far."""
        before = self._next if before is None else before
        if (value, before) != self._missed and (seen := self._given(value, before)):
            return replace(self._sourced(value, seen, before), identifier=identifier)
        if self._blind and self._blind[0] < before:
            return Origin(value, "unknown", step=self._blind[0], place=self._blind[1], identifier=identifier)
        nearest = self._nearest(value, before) if identifier or any(map(str.isdigit, value)) else ()
        origin = replace(self._unsourced(value, before), nearest=nearest, identifier=identifier)
        # A prompt may hold any value, but hardly one that is a typo of what the conversation went on to show.
        if self._unseen_prompt < before and not origin.is_slip:
            place = "a system prompt that the trace does not hold"
            return Origin(value, "unknown", step=self._unseen_prompt, place=place, identifier=identifier)
        return origin

    def trace(self, value: Value, call: Call) -> Origin:
        """The origin of one of a call's values."""
        is_identifier = value.role >= Role.IDENTIFIER and not is_offered(value, call.tool)
        if value.role == Role.PLACEHOLDER and is_identifier:
            return Origin(value.text, "nowhere", value.path, identifier=True)
        origin = self.origin(value.text, call.index, identifier=is_identifier)
        if value.role == Role.LIKELY and not is_offered(value, call.tool):
            is_identifier = origin.is_slip
        return replace(origin, path=value.path, identifier=is_identifier)

    def passed(self, call: Call) -> Passed:
        if (passed := self._open.get(index := call.index)) is None:
            passed = Passed([], [])
            for value in values_of(call, self._tools, plain=False):
                if value.role is Role.POSSIBLE:
                    passed.possible.append(value)
                elif value.role is Role.PLACEHOLDER or not self.was_given(root_of(value.text), index):
                    passed.ungiven.append(value)
        return passed

    def was_given(self, value: str, before: int | None = None) -> bool:
        before = self._next if before is None else before
        for index, text in self._latest:
            if index < before and stands_plainly(value, text):
                return True
        key = bare(value)
        for lexicon in (self._said, self._returned, self._created):
            if (step := lexicon.first(key)) is not None and step < before:
                return True
        if not key or self._given(value, before):
            return True
        self._missed = value, before
        return False

    def handed_out(self, value: str, before: int | None = None) -> Result | None:
        """An earlier result of a call that succeeded, which holds the value whole and spelled exactly so."""
        before, key = self._next if before is None else before, bare(value)

        def holds(step: Step) -> bool:
            return isinstance(step, Result) and sources.holds_exactly(step.text, value) and not step.failed

        echoed = [self._echoed[key]] if key in self._echoed else []
        likely = [step for step in (*self._candidates(key, value, [self._returned]), *echoed) if step < before]
        found = next((step for index in likely if holds(step := self._steps[index])), None)
        if found is None and (not key or any(locate(key, sources.source_text(self._steps[i])) for i in likely)):
            # The index knows only the first of a value's spellings.
            found = next((step for index in reversed(range(before)) if holds(step := self._steps[index])), None)
        return found if isinstance(found, Result) else None

    def source_of(self, value: str, before: int) -> Step | None:
        """The step that gave a value. It is much cheaper than `origin`."""
        seen = self._given(value, before)
        return seen.step if seen else None

    @property
    def _steps(self) -> Sequence[Step]:
        return () if self._last is None else self._last.siblings

    @property
    def _next(self) -> int:
        return 0 if self._last is None else self._last.index + 1

    def _quoted_guesses(self, passed: Passed, error: Result) -> set[bytes]:
        """An error that repeats a value does not give it."""
        said = bare(error.text) if passed.possible else b""
        quoted = [value for value in passed.possible if bare(value.text) in said]
        guesses = [value for value in quoted if not self.was_given(value.text, error.call_step)]
        return {bare(value.text) for value in passed.ungiven + guesses}

    def _take_answer(self, step: Turn | Message) -> None:
        self._own.add(step.index)
        if not isinstance(content := step.content, str) and sources.served(content):
            self._said.add(step.index)
            self._look_for_hidden(step)

    def _look_for_hidden(self, step: Step) -> None:
        if self._blind is None and (hidden := sources.hidden_in(step)):
            self._blind = step.index, hidden

    def _given(self, value: str, before: int) -> Sighting | None:
        key = bare(value)
        if not key:
            return self._find_verbatim(value, before)
        given = [self._said, self._returned]
        firsts = sorted(step for lexicon in given if (step := lexicon.first(key)) is not None)
        latest = self._latest_messages(before)
        if amount := _AMOUNT.fullmatch(value):
            return self._find_amount(amount[1].replace(",", ""), (amount[2] or "").rstrip("0"), before)
        seen = (
            self._find(key, firsts, before)
            or self._find(key, [*latest, *self._candidates(key, value, given)], before, echoes=False)
            or self._find_number(value, latest, before)
            or self._find_phone(value, latest, before)
            or self._find(key, [self._created.first(key)], before)
        )
        # `ada_lovelace` is not a spelling of "Ada Lovelace": it is a guess from a name.
        is_guess = seen and "_" in value and _NAME.fullmatch(sources.source_text(seen.step), *seen.span)
        return None if is_guess else seen

    def _find_amount(self, whole: str, fraction: str, before: int) -> Sighting | None:
        """A figure is the same with or without trailing zeros, but not with its point moved."""
        keys = [f"{whole}{fraction}{zeros}".encode() for zeros in ("", "0", "00")]
        firsts = [lexicon.first(key) for key in keys for lexicon in (self._said, self._returned)]
        steps = sorted(step for step in firsts if step is not None and step < before)
        for step in map(self._steps.__getitem__, dict.fromkeys([*steps, *self._latest_messages(before)])):
            if span := sources.figure_in(sources.source_text(step), float(f"{whole}.{fraction}")):
                return Sighting(step, span)
        return None

    def _find_verbatim(self, value: str, before: int) -> Sighting | None:
        for step in map(self._steps.__getitem__, self._latest_messages(before)):
            if (start := sources.source_text(step).find(value)) >= 0:
                return Sighting(step, (start, start + len(value)))
        return None

    def _latest_messages(self, before: int) -> list[int]:
        end = bisect_left(self._messages, before)
        return [*self._messages[: min(1, end)], *self._messages[max(1, end - _LATEST_MESSAGES) : end]]

    def _candidates(self, key: bytes, value: str, lexicons: list[Lexicon]) -> Iterator[int]:
        """Steps that may hold a value which is not one word there: it has spaces, or is part of a longer word."""
        parts = sorted(pieces(value.encode("ascii", "replace")), key=lambda part: (part.isalpha(), -len(part)))[:3]
        for lexicon in lexicons:
            for word in (key, *parts, *re.findall(rb"\d{3,}", key)[:2]):
                if (step := lexicon.first(word)) is not None:
                    yield step
            if parts and len(parts[0]) >= 4:
                yield from lexicon.around(parts[0])

    def _find(
        self, key: bytes, steps: Iterable[int | None], before: int, *, alone: bool = False, echoes: bool = True
    ) -> Sighting | None:
        for index in dict.fromkeys(steps):
            if index is not None and index < before:
                step = self._steps[index]
                span = locate(key, sources.source_text(step), alone=alone)
                if span and (echoes or not self._echoes(key, step)):
                    return Sighting(step, span)
        return None

    def _echoes(self, key: bytes, step: Step) -> bool:
        if not isinstance(step, Result) or step.call_step is None:
            return False
        return locate(key, sources.source_text(self._steps[step.call_step])) is not None

    def _find_number(self, value: str, messages: list[int], before: int) -> Sighting | None:
        """A number that was given on its own, and to which the model added a format's prefix or leading zeros."""
        parts = _PREFIXED.fullmatch(value) if len(value) < 60 else None
        if parts is None or not (parts[1] or parts[2]):
            return None
        prefix, numbers = parts[1], dict.fromkeys([(parts[2] + parts[3]).encode(), parts[3].encode()])
        for number in numbers:
            # Short numbers are everywhere: a card's last four digits do not make `card_1234` its ID.
            if len(number) >= 6:
                steps = [*messages, self._said.first(number), self._returned.first(number)]
            else:
                steps = [*messages] if len(number) >= 2 and (len(prefix) <= 3 or prefix.isupper()) else []
            if seen := self._find(number, steps, before, alone=True, echoes=False):
                return seen
        return None

    def _find_phone(self, value: str, messages: list[int], before: int) -> Sighting | None:
        """A national number, to which the model added the country's code."""
        if not _PHONE.fullmatch(value):
            return None
        key = bare(value)
        steps = [*messages, self._said.first(key[-4:]), self._returned.first(key[-4:])]
        for national in (trunk + key[code:] for code in (1, 2, 3) for trunk in (b"", b"0")):
            firsts = [self._said.first(national), self._returned.first(national)]
            if seen := self._find(national, [*firsts, *steps], before, echoes=False):
                return seen
        return None

    def _sourced(self, value: str, seen: Sighting, before: int) -> Origin:
        is_gone = self._dropped.get(seen.step.index, before) < before
        if is_gone:
            kept = (index for index in range(before) if self._dropped.get(index, before) >= before)
            given = (index for index in kept if isinstance(self._steps[index], Result | Message | Setup))
            if again := self._find(bare(value), given, before, echoes=False):
                seen, is_gone = again, False
        origin = _placed(value, "compacted" if is_gone else sources.kind_of(seen.step), seen)
        is_respelled = origin.kind in ("system", "user", "result") and not _same(value, origin.found or "")
        return replace(origin, kind="respelled") if is_respelled else origin

    def _unsourced(self, value: str, before: int) -> Origin:
        key = bare(value)
        for index in self._setups[: bisect_left(self._setups, before)][-1:]:
            for name, packed, text in self._definitions_at(index):
                if key in packed and (span := locate(key, text)):
                    place = f"the definition of {name}"
                    return Origin(value, "example", step=index, found=text[span[0] : span[1]], place=place)
        seen = self._find(key, [self._own.first(key)], before)
        return _placed(value, "model", seen) if seen else Origin(value, "nowhere")

    def _definitions_at(self, index: int) -> list[tuple[str, bytes, str]]:
        if index not in self._definitions:
            setup = self._steps[index]
            texts = {tool.name: sources.tool_text(tool) for tool in getattr(setup, "tools", None) or ()}
            self._definitions = {index: [(name, bare(text), text) for name, text in texts.items()]}
        return self._definitions[index]

    def _nearest(self, value: str, before: int) -> tuple[Near, ...]:
        given, key = [self._returned, self._said], bare(value)
        found = []
        for word, distance in nearest_words(key, given, before):
            if seen := self._find(word, [lexicon.first(word) for lexicon in given], before):
                real = _placed(value, "result", seen, with_path=False).found or ""
                found.append(Near(real, seen.step.index, differing(real, value), distance, sources.place_of(seen.step)))
        return tuple(found)


def _placed(value: str, kind: Kind, seen: Sighting, *, with_path: bool = True) -> Origin:
    text = sources.source_text(seen.step)
    span = sources.widened(text, seen.span, value)
    return Origin(
        value,
        kind,
        step=seen.step.index,
        source_path=sources.json_path(text, span) if with_path else None,
        span=None if isinstance(seen.step, Call | Decision) else span,
        found=text[span[0] : span[1]],
        place=sources.place_of(seen.step),
    )


def _same(value: str, found: str) -> bool:
    return value == found or _AMOUNT.fullmatch(value) is not None
