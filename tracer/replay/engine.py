"""The one engine behind the pytest fixture, `tracer replay` and `tracer fork`: requests in, recorded answers out."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

from tracer.analysis.scrub import SCRUBBED_TAG
from tracer.errors import TracerError
from tracer.model import Attempt, Run, Turn, Usage
from tracer.record.exchange import Exchange
from tracer.record.reading import Asked
from tracer.record.tracker import Labels
from tracer.replay import answers, mismatch
from tracer.replay.answers import Break, Served
from tracer.replay.calls import Calls
from tracer.replay.content import Link, Part, Speller, Terms
from tracer.replay.journal import Journal
from tracer.replay.masks import Masks, MaskSetting
from tracer.replay.stop import Stop
from tracer.replay.tape import Entry, Tape
from tracer.text import plural
from tracer.wire import APIS, Api, Params, WireError, WireMessage

CLOSING_WORDS = "I could not finish this. (The recording ends here.)"
RETRY_HEADER = "x-stainless-retry-count"
_MOST_CLOSINGS = 20


@dataclass(slots=True)
class _Held:
    """What a server would hold of an answer that was given."""

    link: Link
    entry: Entry | None
    served: Served
    setup: Params


class Engine:
    """Any thread may call it. It never opens a connection."""

    def __init__(self, runs: Sequence[Run], *, mask: MaskSetting = False, ignore: Collection[str] = ()) -> None:
        self.masks = Masks(mask, scrubbed=any(SCRUBBED_TAG in run.tags for run in runs))
        self._speller = Speller(self.masks, {ignore} if isinstance(ignore, str) else ignore)
        self.tape = Tape(runs, self._speller)
        self.journal = Journal(Labels("replay", self.tape.main.name))
        self.calls = Calls(self.masks)
        self.stop: Stop | None = None
        self.closing_words = CLOSING_WORDS
        self.departures: list[str] = []
        self.on_departure: Callable[[str], object] | None = None
        self.ignoring = 'ignore=["{}"]'
        """How the front end spells the setting, for hints."""
        self.goes_on = False
        """Once the tape has been played, a request is no departure but the caller's to answer."""
        self._root = Link()
        self._last: tuple[Link, list[WireMessage], Link] = self._root, [], self._root
        """The latest history: where it began, its messages, and where they led."""
        self._held: dict[Hashable, list[_Held]] = {}
        self._latest: _Held | None = None
        self._swaps: dict[int, Part] = {}
        self._injected: dict[Entry, list[int | Break]] = {}
        self._left_at: Link | None = None
        self._closings = 0

    def inject(self, turn: int, failure: int | Break, times: int = 1) -> None:
        answers.check_failure(failure)
        main = self.tape.main
        entry = next((each for each in self.tape.entries if each.run is main and each.step.turn == turn), None)
        if entry is None:
            raise TracerError(f"There is no turn {turn} to fail: the recording has {plural(main.turn_count, 'turn')}.")
        if entry.used:
            raise TracerError(f"Turn {turn} has been played. Inject the failure before the agent runs.")
        self._injected.setdefault(entry, []).extend([failure] * times)

    def answer(self, exchange: Exchange) -> Served | None:
        """`None` only with `goes_on`."""
        with self.journal.lock:
            if self.goes_on and not any(entry.required and not entry.used for entry in self.tape.entries):
                return None
            if served := self._go_on(exchange):
                self.journal.add(None, exchange, served)
                return served
            try:
                asked = self.journal.reader.request(exchange)
            except WireError as error:
                return answers.refusal(APIS[exchange.api], self.depart(f"A request cannot be read: {error}."))
            served = self._serve(asked, exchange.request_headers.get(RETRY_HEADER, "0") != "0")
            if not self.goes_on:
                self.journal.add(asked, exchange, served)
            return served

    def depart(self, why: str) -> str:
        self.departures.append(why)
        if self.on_departure is not None:
            self.on_departure(why)
        return why

    def verdict(self, *, allow_unused: bool = False) -> str | None:
        """Why the replay failed, if it did. Ask when the agent has ended."""
        with self.journal.lock:
            stop = self.stop
            if self.departures:
                later = len(self.departures) - 1
                first = self.departures[0] + f"\n({plural(later, 'later request')} departed too.)" * bool(later)
                return first if stop is None or not stop.objection else f"{stop.report(stop.objection)}\n{first}"
            if stop is not None and (why := stop.conclude()):
                return stop.report(
                    why if any(e.used for e in self.tape.entries) else "The agent never called the model."
                )
            if stop is not None and stop.at is not None:
                for entry in self.tape.entries:
                    related = entry.run is stop.run or entry.run.parent is not None or entry.run.id == stop.run.parent
                    entry.required &= not (related and entry.follows(stop.at.entry))
            return None if allow_unused else mismatch.unused(self.tape)

    def _go_on(self, exchange: Exchange) -> Served | None:
        """A shortcut for a thread: its next request is often the recorded one exactly, and needs no reading."""
        held = self._latest
        if held is None or held.entry is None or (sequel := held.entry.sequel) is None:
            return None
        entry = sequel.entry
        if entry.used or entry in self._injected or self.stop or self.masks.patterns or self.goes_on:
            return None
        if exchange.api != entry.step.request.api or not sequel.was_sent(exchange.request_body):
            return None
        for call in held.entry.calls:
            if call.result_step is not None and call.result_step < entry.step.index and self.calls.is_open(call.id):
                self.calls.answered(call.id)
        return self._play(entry, APIS[exchange.api], sequel.meaning, entry.link, held.setup)

    def _serve(self, asked: Asked, is_sdk_retry: bool) -> Served:
        api, meaning = asked.api, asked.meaning
        stop = self.stop
        for base, setup in self._bases(asked):
            link = self._extend(base, asked.messages)
            terms = self._speller.terms(setup.system, setup.tools, api.options(asked.params.raw))
            alike = self.tape.alike(link, terms)
            entry = next((each for each in alike if not each.used), None)
            if alike:
                break
        if stop is not None and self._closes(stop, link, terms, entry):
            self._closings += 1
            if self._closings > _MOST_CLOSINGS:
                return answers.refusal(api, self.depart("The agent goes on asking after the model's last answer."))
            response_id, usage = f"closing_{self._closings}", Usage() if entry is None else entry.step.usage
            served = answers.closing(api, meaning, self.closing_words, response_id, usage)
            self._hold(response_id, meaning, _Held(link, None, served, setup))
            return served
        if entry is None:
            if is_sdk_retry and alike and isinstance(alike[-1].step, Attempt):
                # The recorded client gave up sooner than this one does, so the failure lasts.
                return answers.recorded(alike[-1], api, meaning.stream, self.masks)
            return answers.refusal(api, self.depart(mismatch.explain(self.tape, link, terms, self.ignoring)))
        if self._injected.get(entry):
            return answers.injected(entry, api, meaning.stream, self._injected[entry].pop(0))
        if self.masks.patterns:
            self._bind(entry, link, terms)
        return self._play(entry, api, meaning, link, setup)

    def _play(self, entry: Entry, api: Api, meaning: Params, link: Link, setup: Params) -> Served:
        entry.used = True
        served = answers.recorded(entry, api, meaning.stream, self.masks)
        if isinstance(entry.step, Turn):
            self.calls.hand(entry)
            response_id = entry.step.response_id or f"turn_{entry.step.turn}"
            self._hold(response_id, meaning, _Held(link, entry, served, setup))
        return served

    def _closes(self, stop: Stop, link: Link, terms: Terms, entry: Entry | None) -> bool:
        """Whether this request brings the harness's stop and no other change, or goes on from one that did."""
        if stop.at is None:
            return False
        bad = stop.at.entry
        keys = {each.key for each in link.back()}
        if self._left_at is not None:
            return self._left_at.key in keys and bad.fits(terms)
        later = next((each for each in self.tape.entries if each.run is bad.run and each.follows(bad)), None)
        if entry is later if later is not None else (bad.link.key in keys and bad.fits(terms)):
            self._left_at = link
        return self._left_at is not None

    def _hold(self, response_id: str, meaning: Params, held: _Held) -> None:
        self._latest = held
        self._held.setdefault(response_id, []).append(held)
        if meaning.conversation is not None:
            self._held["conversation", meaning.conversation] = [held]

    def _bases(self, asked: Asked) -> Iterator[tuple[Link, Params]]:
        """The histories that a request may continue: mocks reuse response ids, so there can be several."""
        meaning, api = asked.meaning, asked.api
        key = meaning.previous_id or ("conversation", meaning.conversation)
        if not (meaning.server_held and key in self._held):
            yield self._root, meaning
            return
        for held in reversed(self._held[key]):
            link = None if held.entry is None else held.entry.echo
            if link is None:
                assert held.served.response is not None
                reply = api.read_reply(api.read_response(held.served.response).document or {})
                link = self._extend(held.link, [api.read_message(message) for message in reply.messages])
            yield link, held.setup if meaning.inherits_setup else meaning

    def _extend(self, link: Link, messages: list[WireMessage]) -> Link:
        base, (last_base, last_messages, last_link) = link, self._last
        done = len(last_messages) if base is last_base and messages[: len(last_messages)] == last_messages else 0
        link = last_link if done else base
        for message in messages[done:]:
            known = link.next.get(message)
            if known is None:
                known = link.next[message] = link.add([self._judged(part) for part in self._speller.parts(message)])
            link = known
        self._last = base, messages, link
        return link

    def _judged(self, part: Part) -> Part:
        """A result that is allowed to differ from the recorded one is matched as if it were that one."""
        if part.call is None:
            return part
        stop, is_first = self.stop, self.calls.is_open(part.call)
        handed = self.calls.answered(part.call) if is_first else self.calls.find(part.call)
        if handed is None or not (stop or handed.from_trace):
            return self._swaps.get(part.digest, part)
        result = handed.call.result
        recorded = None if result is None else self._speller.result(result)
        unseen = "results" in self._speller.ignore
        if recorded is None or recorded.digest != part.digest or (unseen and recorded.text != part.text):
            if is_first:
                allowed = (stop is not None and stop.accepts(handed, part, recorded)) or handed.from_trace
            else:
                allowed = stop is not None and recorded is not None and stop.clears(handed, part, recorded)
            if allowed and recorded is not None:
                recorded.hidden = []
                self._swaps[part.digest] = recorded
        if stop is not None and is_first:
            stop.answered(handed)
        return self._swaps.get(part.digest, part)

    def _bind(self, entry: Entry, link: Link, terms: Terms) -> None:
        """Pair the masked values of what the agent has just said with the recorded ones."""
        self.masks.bind(entry.terms.hidden, terms.hidden if entry.terms.whole else [])
        fresh = 0 if entry.step.turn == 1 else next((e.size for e in link.back() if _is_answer(e)), 0)
        for (old, _, _), (new, _, _) in zip(entry.link.since(fresh), link.since(fresh), strict=True):
            self.masks.bind(old.hidden, new.hidden)


def _is_answer(link: Link) -> bool:
    return any(part.role == "assistant" for part in link.parts)
