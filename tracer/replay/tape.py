"""A recording's exchanges, indexed by what their requests said."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from tracer.jsonio import decode
from tracer.model import Attempt, Call, Exchanged, Json, Run, Setup, Turn, main_run
from tracer.replay.content import Link, Speller, Terms
from tracer.text import one_line
from tracer.wire import APIS, Params


@dataclass(slots=True, eq=False)
class Entry:
    """One recorded request and what came of it."""

    run: Run
    step: Exchanged
    link: Link
    terms: Terms
    calls: list[Call]
    echo: Link | None = None
    """The history with this answer in it, if a later request left that to the server."""
    sequel: "Sequel | None" = None
    used: bool = False
    required: bool = True

    def fits(self, terms: Terms) -> bool:
        return terms.seen_by(self.terms) == self.terms.value

    def follows(self, other: "Entry") -> bool:
        """Whether it came later. Without times, that is known only within a run, and for a sub-agent's parent."""
        if self.run is other.run:
            return self.step.index > other.step.index
        if self.step.at is not None and other.step.at is not None:
            return self.step.at > other.step.at
        started_in = next((call.turn for call in other.run.calls if call.id == self.run.parent_call), inf)
        return self.run.parent == other.run.id and started_in >= other.step.turn


@dataclass(slots=True)
class Sequel:
    """The request that went on from an answer which the server held, as it was sent."""

    entry: Entry
    body: Json
    meaning: Params

    def was_sent(self, body: bytes) -> bool:
        try:
            return bool(decode(body) == self.body)
        except (ValueError, RecursionError):
            return False


class Tape:
    def __init__(self, runs: Sequence[Run], speller: Speller) -> None:
        self.runs = runs
        in_order = sorted(runs, key=lambda run: run.started_at or 0)
        self.entries = [entry for run in in_order for entry in _entries(run, speller)]
        if len(runs) > 1 and all(entry.step.at is not None for entry in self.entries):
            self.entries.sort(key=lambda entry: entry.step.at or 0)
        self._by_key: dict[int, list[Entry]] = {}
        for entry in self.entries:
            self._by_key.setdefault(entry.link.key, []).append(entry)

    @property
    def main(self) -> Run:
        """The run that the trace stands for, as in `tracer.load`."""
        return main_run(self.runs)

    def alike(self, link: Link, terms: Terms) -> list[Entry]:
        """The entries for one request, in recorded order."""
        return [entry for entry in self._by_key.get(link.key, ()) if entry.fits(terms)]

    def keep(self, entries: list[Entry]) -> None:
        kept = set(entries)
        self.entries = entries
        self._by_key = {key: [each for each in alike if each in kept] for key, alike in self._by_key.items()}

    def title(self, entry: Entry) -> str:
        what = f"turn {entry.step.turn}"
        what = f"a failed attempt at {what}" if isinstance(entry.step, Attempt) else what
        return what if len(self.runs) == 1 else f"{what} of {one_line(entry.run.name, 40)} ({one_line(entry.run.id)})"

    @property
    def most_retries(self) -> int:
        return max((len(e.step.attempt_steps) for e in self.entries if isinstance(e.step, Turn)), default=0)


def _entries(run: Run, speller: Speller) -> Iterator[Entry]:
    setups: dict[int | None, Setup] = {}
    for setup in run.of_type(Setup):
        # Tools that a message added are compared in that message.
        setups[setup.index] = next(reversed(setups.values()), setup) if setup.inline else setup
    from_wire = bool(run.responses)
    links, answered = [Link()], dict[str | None, Entry]()
    for step, places in run.exchanges():
        request = step.request
        api, first = APIS[request.api], next(iter(request.history), None)
        del links[1 + (first[1] if isinstance(first, tuple) and first[0] == 0 else 0) :]
        for place in places[len(links) - 1 :]:
            message = api.read_message(run.messages[place])
            if not links[-1].size:
                (message,) = api.lift_system(Params(), [message])[1]
            links.append(links[-1].add(speller.parts(message)))
        setup = setups.get(step.setup_step) or Setup()
        terms = speller.terms(setup.system, setup.tools, api.options(request.params) if from_wire else None)
        calls = step.calls if isinstance(step, Turn) else []
        entry = Entry(run, step, links[-1], terms, calls, required=not run.side)
        meaning = None if request.sent is None else api.read_params(request.params)
        if meaning is not None and (held := answered.get(meaning.previous_id)):
            before = len(places) - (request.sent or 0)
            body = api.join_request(request.params, [run.messages[place] for place in places[before:]])
            held.echo, held.sequel = links[before], held.sequel or Sequel(entry, body, meaning)
        if isinstance(step, Turn) and step.response_id:
            answered[step.response_id] = entry
        yield entry
