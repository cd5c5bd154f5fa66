"""Exchanges and decisions in, checked runs out. No database, no threads, no network."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracer.model import Call, Decision, Exchanged, Notice, Run, Step
from tracer.record.builder import RunBuilder, new_run_id
from tracer.record.claude_code import SESSION_HEADER, Sessions
from tracer.record.exchange import RUN_HEADER, TAGS_HEADER, Exchange, parse_tags
from tracer.record.grouping import Grouper, LiveRun, Match
from tracer.record.likeness import renumbered
from tracer.record.reading import Asked, Outcome, Reader
from tracer.rules import Checker, Settings
from tracer.text import one_line

_MOST_EARLY_NOTES = 1000


@dataclass(frozen=True)
class Labels:
    """What every run of one recording is labelled with. Headers override the name and add tags."""

    source: str
    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    forked_from: str | None = None


class Tracker:
    def __init__(self, labels: Labels, settings: Settings | None) -> None:
        """Without settings, no rules run."""
        self.labels, self.settings = labels, settings
        self.reader = Reader()
        self.runs: dict[LiveRun, None] = {}
        """The least recently active first."""
        self.changed: set[LiveRun] = set()
        """Runs with news. Whoever saves them empties it."""
        self._grouper, self._sessions = Grouper(), Sessions()
        self._early: deque[tuple[str, Callable[[LiveRun, Call | None], object]]] = deque()

    def take(self, exchange: Exchange) -> tuple[LiveRun, Exchanged]:
        """Raises `WireError` if the request cannot be read."""
        asked, outcome = self.reader.request(exchange), self.reader.outcome(exchange)
        live, evidence = self.open(asked, exchange)
        return live, self.close(live, asked, exchange, outcome, evidence)

    def open(self, asked: Asked, exchange: Exchange) -> tuple[LiveRun, str]:
        """The first half of `take`: put a request into its run. Also gives the evidence for that run."""
        headers, meaning = exchange.request_headers, asked.meaning
        match = self._match(asked, exchange)
        live, builder = match.live, match.live.builder
        if TAGS_HEADER in headers:
            builder.run.tags.update(parse_tags(self.reader.masker.text(headers[TAGS_HEADER])))
        builder.now = exchange.started_at
        builder.configure(meaning)
        if match.evidence == "gap":
            builder.notice(Notice(reason="gap", text="Turns were not recorded here; their messages follow as context."))
        if meaning.server_held and match.evidence == "first":
            builder.notice(Notice(reason="unseen", text="The server holds history from before the recording."))
        if meaning.server_held and match.after is not None:
            builder.extend(asked.messages, match.after)
        elif not (meaning.server_held and builder.run.turn_count):
            for call, call_id in renumbered(builder, asked):
                builder.renumber(call, call_id)
            builder.sync(asked.messages)
        live.last = asked
        return live, match.evidence

    def close(self, live: LiveRun, asked: Asked, exchange: Exchange, outcome: Outcome, evidence: str) -> Exchanged:
        """The second half of `take`: add what came of the request."""
        builder, meaning, reply = live.builder, asked.meaning, outcome.reply
        sent = len(asked.messages) if meaning.server_held else None
        request = builder.request(asked.api, asked.params.raw, headers=asked.headers, sent=sent)
        reply.model = reply.model or meaning.model
        fields: dict[str, Any] = {
            "duration_ms": exchange.duration_ms,
            "first_byte_ms": exchange.first_byte_ms,
            "request_id": outcome.request_id,
            "grouped_by": evidence,
        }
        step: Exchanged
        if outcome.failure is None:
            step = builder.turn(asked.api, request, reply, outcome.response, forced=meaning.forced, **fields)
        else:
            why = {"failure": outcome.failure, "error_type": outcome.error_type, "error": outcome.error}
            step = builder.attempt(asked.api, request, reply, outcome.response, status=exchange.status, **why, **fields)
        live.weight += 0 if outcome.response is None else len(outcome.response.body)
        self._grouper.update(live)
        self._touch(live)
        self._deliver_early(live)
        self.changed.update(self._sessions.settle())
        return step

    def count_tokens(self, headers: Mapping[str, str]) -> None:
        """A request to count tokens is no turn. Where it names its conversation, that run's tag counts it."""
        if session := headers.get(SESSION_HEADER):
            self._sessions.count_tokens(self._name(headers), session)
            self.changed.update(self._sessions.settle())

    def decide(self, decision: Decision, live: LiveRun | None = None) -> None:
        """Without `live`, it goes to the run that made the call or, with no call, to the latest run."""
        masked = decision.model_copy(update=self.reader.masker.json(vars(decision), is_data=True))
        if live is None and decision.call is not None:
            self._about_call(decision.call, lambda run, _: run.builder.decide(masked))
        elif live := live or self.latest:
            live.builder.decide(masked)
            self._touch(live)

    def time_call(self, call_id: str, duration_ms: float, traceback: str | None) -> None:
        traceback = self.reader.masker.json(traceback)

        def apply(live: LiveRun, call: Call | None) -> None:
            if call is not None:
                live.builder.time_call(call, duration_ms, traceback)

        self._about_call(call_id, apply)

    def notice(self, notice: Notice, runs: Iterable[LiveRun]) -> None:
        for live in list(runs):
            live.builder.notice(notice.model_copy(update={"text": self.reader.masker.text(notice.text)}))
            self._touch(live)

    @property
    def latest(self) -> LiveRun | None:
        return next(reversed(self.runs), None)

    def owner(self, call_id: str) -> tuple[LiveRun, Call] | None:
        """The run that made a call. Where ids are reused, the latest run in which it is unanswered."""
        answered = None
        for live in reversed(self.runs):
            if (call := live.builder.find_call(call_id)) is not None:
                if call.result_step is None:
                    return live, call
                answered = answered or (live, call)
        return answered

    def snapshot(self, live: LiveRun) -> Run:
        """The run as it stands, sharing its steps with the live one."""
        run = live.builder.finish()
        run.findings = [] if live.checker is None else live.checker.findings
        return run

    def finish(self, live: LiveRun) -> Run:
        """End a run. A later request cannot continue it."""
        self._grouper.remove(live)
        self._sessions.remove(live)
        del self.runs[live]
        self.changed.add(live)
        if live.checker is not None:
            live.checker.finish(live.builder.status)
        return self.snapshot(live)

    def finish_all(self) -> list[Run]:
        """A decision on a call that never came is kept, with the latest run."""
        while self._early and (latest := self.latest):
            self._early.popleft()[1](latest, None)
        runs = [self.finish(live) for live in list(self.runs)]
        return sorted(runs, key=lambda run: run.started_at or 0)

    def _name(self, headers: Mapping[str, str]) -> str | None:
        return self.reader.masker.json(headers.get(RUN_HEADER) or self.labels.name)

    def _match(self, asked: Asked, exchange: Exchange) -> Match:
        name = self._name(exchange.request_headers)
        caller = self._sessions.caller(name, exchange.request_headers, asked)
        scope = name if caller is None else caller
        if match := self._grouper.find(asked, scope, exchange.started_at):
            return match
        if caller is not None and caller.side is None and (known := self._sessions.runs.get(caller.agent)):
            return Match(known, "session")
        live = self._start(asked, (caller and caller.side) or name, scope, side=bool(caller and caller.side))
        if caller is not None:
            self._sessions.add(live, caller)
            live.builder.run.tags["claude-session"] = self.reader.masker.text(caller.agent.session)
        return Match(live, "first")

    def _start(self, asked: Asked, name: str | None, scope: Hashable, *, side: bool) -> LiveRun:
        labels = self.labels
        run = Run(
            id=new_run_id(),
            name=name or _opening_words(asked) or "unnamed",
            source=labels.source,
            tags=self.reader.masker.json(dict(labels.tags)),
            forked_from=labels.forked_from,
            side=side,
        )
        checker = None if self.settings is None or side else Checker(self.settings)
        live = LiveRun(RunBuilder(run), checker, scope)

        def on_step(step: Step) -> None:
            live.weight += 2000 + 24 * step.tokens
            if checker is not None:
                checker.feed(step)

        live.builder.on_step = on_step
        self.runs[live] = None
        return live

    def _touch(self, live: LiveRun) -> None:
        live.seen_at = time.monotonic()
        self.runs[live] = self.runs.pop(live, None)
        self.changed.add(live)

    def _about_call(self, call_id: str, apply: Callable[[LiveRun, Call | None], object]) -> None:
        """A client can act on a call while its stream is still open, so before we have the turn."""
        if found := self.owner(call_id):
            apply(*found)
            self._touch(found[0])
            return
        self._early.append((call_id, apply))
        if len(self._early) > _MOST_EARLY_NOTES:
            oldest = self._early.popleft()[1]
            if latest := self.latest:
                oldest(latest, None)
                self._touch(latest)

    def _deliver_early(self, live: LiveRun) -> None:
        for _ in range(len(self._early)):
            call_id, apply = self._early.popleft()
            if (call := live.builder.find_call(call_id)) is None:
                self._early.append((call_id, apply))
            else:
                apply(live, call)


def _opening_words(asked: Asked) -> str:
    """The last text of the first user message: clients put their own reminders before the user's words."""
    first = next((message for message in asked.messages if message.role == "user"), None)
    texts = [str(block.get("text")) for block in (first.blocks if first else ()) if block.get("type") == "text"]
    return one_line(texts[-1], 40) if texts else ""
