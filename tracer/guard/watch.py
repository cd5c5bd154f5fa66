"""Following live conversations with a judge for each, and recording what is decided."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

from tracer.guard.judge import Judge
from tracer.guard.pending import Pending
from tracer.guard.policy import Policy
from tracer.guard.verdicts import BY_OPERATOR, MASK, PHASE_RULE, allow, cannot_judge, is_cap, modify
from tracer.model import Call, Decision, Exchanged, Json, Notice, Response, Status, Turn
from tracer.record.exchange import Exchange
from tracer.record.grouping import LiveRun
from tracer.record.reading import Asked, decoded
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels, Tracker
from tracer.wire import Reply
from tracer.wire.guarding import calls_of

MOST_RUNS = 1000
MOST_BYTES = 256 * 2**20
_SILENT_SECONDS = 600
_SESSION_TAG = "claude-session"


@dataclass(eq=False)
class Watched:
    """One conversation."""

    live: LiveRun
    judge: Judge
    fed: int = 0
    recorded: LiveRun | None = None
    """The recorder's copy of the run. Only the recorder's thread may change it."""
    tags: dict[str, str] = field(default_factory=dict)
    started_by: "tuple[Watched, str] | None" = None
    """The run and the call whose tool began this conversation."""
    resumes: str | None = None
    """The id of the first saved run, if this goes on from one."""
    answered: "Opened | None" = None
    """The request that got the latest answer."""
    ended_by: Decision | None = None
    """The cap or the abort after which nothing more is allowed."""

    @property
    def run_id(self) -> str | None:
        return None if self.recorded is None else self.recorded.builder.run.id

    def label(self, copy: LiveRun) -> None:
        """Give the recorder's copy what only the guard knows."""
        run = copy.builder.run
        run.tags.update(self.tags)
        if self.started_by is not None and self.started_by[0].run_id not in (None, run.id):
            run.parent, run.parent_call = self.started_by[0].run_id, self.started_by[1]

    def catch_up(self) -> None:
        for step in self.live.builder.steps[self.fed :]:
            self.judge.feed(step)
            self.fed += 1


@dataclass(slots=True)
class Opened:
    """One request of a conversation and, once it is closed, the answer."""

    watched: Watched
    asked: Asked
    evidence: str
    exchange: Exchange
    step: Exchanged | None = None
    """What came of it."""
    status: Status = "running"
    """The run's, if it ends with this."""
    waiting: bool = False
    """The answer asks for another turn."""
    reply: Reply = field(default_factory=Reply)
    """The answer, unmasked."""
    arguments: dict[int, Any] = field(default_factory=dict)
    """Those of its calls, unmasked, by step."""
    settled: dict[int, tuple[Any, Decision]] = field(default_factory=dict)
    """The arguments that each call was checked with, and the last word on it."""
    taken: set[int] = field(default_factory=set)
    """The calls that a wrapped tool has been called for."""


class Guard:
    """It has a tracker of its own, so no verdict waits for the recorder or depends on it. Any thread may call it."""

    def __init__(self, policy: Policy, recorder: Recorder) -> None:
        self.policy, self.recorder = policy, recorder
        self.listeners: list[Callable[[Decision], object]] = []
        self.lock = threading.RLock()
        self._tracker = Tracker(Labels("guard"), None)
        self.masker = self._tracker.reader.masker
        self._watched: dict[LiveRun, Watched] = {}

    @property
    def runs(self) -> list[Watched]:
        """The most recently active first."""
        with self.lock:
            return [self._watched[live] for live in reversed(self._tracker.runs) if live in self._watched]

    def open(self, exchange: Exchange, within: str | None = None) -> Opened:
        """`within` is the id of the call whose tool sends it. Raises `WireError` if the request cannot be read."""
        with self.lock:
            asked = self._tracker.reader.request(exchange)
            live, evidence = self._tracker.open(asked, exchange)
            if live not in self._watched:
                judge = Judge(self.policy, live.builder.run, self.masker)
                if parent := self._parent(live, within):
                    judge.meter.join(parent.judge.meter)
                started_by = (parent, within) if parent and within else None
                self._watched[live] = Watched(live, judge, started_by=started_by)
                self._make_room()
            self._watched[live].catch_up()
            return Opened(self._watched[live], asked, evidence, exchange)

    def admit(self, opened: Opened) -> Decision | None:
        """A denial, if the request must not be sent. What it would have told the model is recorded all the same."""
        watched, exchange = opened.watched, opened.exchange
        with self.lock:
            refusal = watched.ended_by or watched.judge.on_request(exchange.started_at)
            if refusal and (watched.answered or not watched.ended_by):
                self._record_unsent(watched, exchange)
            if refusal and not watched.ended_by:
                self.record(watched, refusal)
            return refusal

    def close(self, opened: Opened, *, recorded: bool = True) -> Exchanged:
        """Call it when the exchange is over, and the recorder has been given it."""
        watched, exchange, tracker = opened.watched, opened.exchange, self._tracker
        with self.lock:
            outcome = tracker.reader.outcome(exchange)
            if watched.live.last is not opened.asked or watched.live not in tracker.runs:
                # Another request of this run overtook this one.
                again = self.open(opened.exchange)
                opened.watched, opened.asked, opened.evidence = again.watched, again.asked, again.evidence
                watched = again.watched
            step = tracker.close(watched.live, opened.asked, exchange, outcome, opened.evidence)
            tracker.changed.clear()
            watched.catch_up()
            opened.status, opened.waiting = watched.live.builder.status, watched.live.builder.waiting
            if isinstance(step, Turn):
                opened.reply, response = outcome.reply, cast(Response, outcome.response)
                if MASK.encode() in response.body:
                    body, api = decoded(exchange.chunks, exchange.response_headers), opened.asked.api
                    opened.reply = api.read_reply(api.read_response(replace(response, body=body)).document or {})
                uses = zip(step.calls, calls_of(opened.reply.content), strict=True)
                opened.arguments = {call.index: use.get("input", {}) for call, use in uses}
                watched.answered = opened
        opened.step = step
        if recorded:
            self.recorder.later(lambda theirs: _find_copy(theirs, watched, step))
        return step

    def enter_phase(self, watched: Watched, phase: str | None) -> None:
        if phase is not None and phase != watched.judge.phase:
            self.record(watched, allow(phase, rule=PHASE_RULE))

    def judge(self, watched: Watched, call: Call, arguments: Any) -> Decision:
        with self.lock:
            if watched.ended_by is not None:
                return watched.ended_by.model_copy(update={"call": call.id, "name": call.name})
            return watched.judge.on_call(call, arguments)

    def pending(self, watched: Watched, call: Call | None, arguments: Any, question: Decision) -> Pending | Decision:
        """What to show the person who is asked; a denial, if that cannot be worked out."""
        with self.lock:
            try:
                plan = "" if call is None else watched.judge.plan(call, arguments)
            except Exception as error:
                return cannot_judge(f"The plan raised {type(error).__name__}: {error}")
            shown = {"arguments": arguments, "plan": plan, "reason": question.reason, "evidence": question.evidence}
            return Pending(
                run=watched.live.builder.run.name,
                turn=watched.live.builder.run.turn_count,
                call=None if call is None else call.id,
                tool=None if call is None else call.name,
                rule=question.rule,
                **self.masker.json(shown, is_data=True),
            )

    def edited(
        self, watched: Watched, call: Call, real: Any, edit: Json, rule: str, *, judged: bool = True
    ) -> Decision:
        """A person's edit is judged like the model's call. They saw masks, which stand for what they left alone."""
        with self.lock:
            for key, value in real.items() if isinstance(real, dict) else ():
                if key in edit and edit[key] == self.masker.json(value, is_data=True):
                    edit = {**edit, key: value}
            if repr(edit).count(MASK) > repr(real).count(MASK):
                return cannot_judge("A value with a masked secret in it must be left as it is, or replaced whole.")
            decision = self.judge(watched, call, edit) if judged else allow()
        if decision.verdict == "deny":
            return decision
        final = edit if decision.arguments is None else decision.arguments
        return modify(final, "A person edited it, then approved it.", rule=rule).model_copy(update={"by": BY_OPERATOR})

    def record(self, watched: Watched, decision: Decision, call: Call | None = None) -> Decision:
        about = {} if call is None else {"call": call.id, "name": call.name}
        decision = decision.model_copy(update={"at": time.time(), **about})
        with self.lock:
            place = None if call is None else _place_in_turn(call)
            _decide(self._tracker, watched.live, decision, place)
            if call is not None and decision.verdict == "modify":
                call.arguments = self.masker.json(decision.arguments, is_data=True)
            watched.catch_up()
            ends = is_cap(decision) and watched.ended_by is None
            if ends:
                watched.ended_by = decision.model_copy(update={"call": None, "name": None})
        self.recorder.later(lambda theirs: _decide(theirs, _still_open(theirs, watched), decision, place))
        if ends:
            self.mark_cut_short(watched, decision)
        for listener in self.listeners:
            listener(decision)
        return decision

    def hear(self, decision: Decision) -> None:
        """Of the client's own decision, since a call that it denied has not succeeded."""
        with self.lock:
            self._tracker.decide(decision)

    def note_failure(self, call_id: str, duration_ms: float, traceback: str) -> None:
        """A tool that raised has failed, whatever the client makes of it."""
        with self.lock:
            self._tracker.time_call(call_id, duration_ms, traceback)

    def mark_cut_short(self, watched: Watched, decision: Decision) -> None:
        notice = Notice(reason="cap", text=f"{decision.reason} ({decision.rule})", at=time.time())
        self.recorder.later(lambda theirs: theirs.notice(notice, filter(None, [_still_open(theirs, watched)])))

    def _parent(self, live: LiveRun, within: str | None) -> Watched | None:
        """The run that started a new one: by a tool in this process, or as Claude Code's session says."""
        if within is not None and (owner := self._tracker.owner(within)):
            return self._watched.get(owner[0])
        session = live.builder.run.tags.get(_SESSION_TAG)
        others = self._watched.items() if session else ()
        return next((watched for each, watched in others if each.builder.run.tags.get(_SESSION_TAG) == session), None)

    def _make_room(self) -> None:
        """Forget the runs that have long been silent, if there are too many. One that comes back is a new run."""
        runs = self._tracker.runs
        weight = sum(live.weight for live in runs)
        for live in list(runs):
            if len(runs) <= MOST_RUNS and weight <= MOST_BYTES:
                break
            if time.time() - (live.builder.run.ended_at or 0) > _SILENT_SECONDS:
                weight -= live.weight
                self._tracker.finish(live)
                self._watched.pop(live, None)

    def _record_unsent(self, watched: Watched, exchange: Exchange) -> None:
        def job(theirs: Tracker) -> None:
            live, _ = theirs.open(theirs.reader.request(exchange), exchange)
            watched.recorded = live
            watched.label(live)
            theirs.changed.add(live)
            self.recorder.run_ids[live.builder.run.id] = None

        watched.answered = None
        self.recorder.later(job)


def _place_in_turn(call: Call) -> int:
    return next(back for back in range(call.index) if not isinstance(call.siblings[call.index - back - 1], Call))


def _decide(tracker: Tracker, live: LiveRun | None, decision: Decision, place: int | None) -> None:
    """The calls of a turn can share an id, so the call is named by its place too."""
    turn = None if live is None else live.builder.last
    calls = turn.calls[place : place + 1] if isinstance(turn, Turn) and place is not None else []
    step = next((call.index for call in calls if call.id == decision.call), None)
    tracker.decide(decision.model_copy(update={"call_step": step}), live)


def _find_copy(theirs: Tracker, watched: Watched, step: Exchanged) -> None:
    """Scripted models reuse ids, so the time tells equal answers apart."""

    def distance(live: LiveRun) -> float:
        last = live.builder.last
        alike = last is not None and last.kind == step.kind and last.content == step.content
        return abs((last.at or 0) - (step.at or 0)) if alike and last else float("inf")

    nearest = min(theirs.runs, key=distance, default=None)
    watched.recorded = nearest if nearest and distance(nearest) < float("inf") else _still_open(theirs, watched)
    if watched.recorded is not None:
        watched.label(watched.recorded)
        if watched.started_by is not None:
            theirs.changed.add(watched.recorded)


def _still_open(theirs: Tracker, watched: Watched) -> LiveRun | None:
    return watched.recorded if watched.recorded in theirs.runs else None
