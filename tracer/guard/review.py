"""Deciding on a turn that the proxy holds: the policy, then the operator. Its calls pass together or not at all."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary

from tracer.errors import TracerError
from tracer.guard.breakpoints import Breakpoints, Breaks
from tracer.guard.desk import Desk
from tracer.guard.operator import Reply
from tracer.guard.verdicts import BY_OPERATOR, Denied, allow, deny, modify, nobody_to_ask
from tracer.guard.watch import Guard, Opened, Watched
from tracer.model import Call, Decision, Turn
from tracer.wire.guarding import Edits, may_be_server_held

_SERVER_HELD = "The server keeps its own copy of this call, which an edit would not change. Deny it instead."


class Review:
    def __init__(self, guard: Guard, breaks: Breaks, desk: Desk | None, *, has_policy: bool) -> None:
        self._guard, self._breaks, self._desk, self._has_policy = guard, breaks, desk, has_policy
        self._breakpoints: WeakKeyDictionary[Watched, Breakpoints] = WeakKeyDictionary()

    def by_policy(self, opened: Opened, turn: Turn) -> list[Decision]:
        """One for each call, or for the words. Hold the guard's lock from closing the request until this returns."""
        guard, watched, decisions = self._guard, opened.watched, []
        for call, arguments in _subjects(opened, turn):
            decision = None
            if self._has_policy:
                decision = watched.judge.on_words() if call is None else guard.judge(watched, call, arguments)
            if decision is not None:
                decision = guard.record(watched, decision, call)
                if decision.arguments is not None and not _is_editable(opened, turn):
                    decision = guard.record(watched, deny(_SERVER_HELD, rule=decision.rule), call)
            decisions.append(decision or allow())
        if watched not in self._breakpoints:
            self._breakpoints[watched] = Breakpoints(self._breaks)
        breakpoints = self._breakpoints[watched]
        for step in watched.live.builder.steps[breakpoints.fed :]:
            breakpoints.feed(step)
        return decisions

    async def settle(self, opened: Opened, turn: Turn, decisions: list[Decision]) -> Edits:
        """Put to the operator what the policy or a breakpoint holds. Raises `Denied`."""
        watched, subjects, editable = opened.watched, _subjects(opened, turn), _is_editable(opened, turn)
        try:
            _raise_denial(decisions)
            for place, (call, given) in enumerate(subjects):
                ruled = decisions[place]
                if question := self._question(watched, call, ruled, first=not place):
                    arguments = given if ruled.arguments is None else ruled.arguments
                    answer = await self._by_operator(watched, call, arguments, question, editable)
                    if answer.verdict == "allow" and ruled.arguments is not None:
                        answer = modify(arguments, answer.reason, rule=answer.rule).model_copy(update={"by": answer.by})
                    decisions[place] = self._guard.record(watched, answer, call)
                    _raise_denial(decisions)
        except (Denied, asyncio.CancelledError) as error:
            left = "The client left while this call was held."
            why = "Another call of this turn was denied." if isinstance(error, Denied) else left
            for (call, _), decision in zip(subjects, decisions, strict=True):
                if call is not None and decision.verdict != "deny":
                    self._guard.record(watched, deny(why, rule="withheld"), call)
            raise
        return {place: each.arguments for place, each in enumerate(decisions) if each.verdict == "modify"}

    def _question(self, watched: Watched, call: Call | None, ruled: Decision, *, first: bool) -> Decision | None:
        hit = None if watched.live.builder.run.side else self._breakpoints[watched].hit(call, first=first)
        if ruled.verdict == "ask":
            more = [] if hit is None else [f"breakpoint {hit.reason}", *hit.evidence]
            return ruled.model_copy(update={"evidence": [*ruled.evidence, *more]})
        if hit is not None:
            hit.evidence += ruled.evidence
            return self._guard.record(watched, hit, call)
        return None

    async def _by_operator(
        self, watched: Watched, call: Call | None, arguments: Any, question: Decision, editable: bool
    ) -> Decision:
        guard, rule = self._guard, question.rule
        if self._desk is None:
            return nobody_to_ask(question)
        if isinstance(pending := await asyncio.to_thread(guard.pending, watched, call, arguments, question), Decision):
            return pending
        pending.editable = editable and call is not None
        guard.recorder.later(lambda _: setattr(pending, "run_id", watched.run_id))

        def weigh(reply: Reply) -> Decision:
            if reply.action in ("deny", "abort"):
                said = "The operator aborted the run." if reply.action == "abort" else "The operator said no."
                decision = deny(reply.reason or said, rule=rule)
            elif call is None or reply.arguments in (None, pending.arguments):
                decision = allow(reply.reason or "The operator approved it.", rule=rule)
            elif not editable:
                raise TracerError(_SERVER_HELD)
            else:
                decision = guard.edited(watched, call, arguments, reply.arguments or {}, rule, judged=self._has_policy)
                if decision.verdict == "deny":
                    raise TracerError(f"The edit is refused by the rule {decision.rule}: {decision.reason}")
            return decision.model_copy(update={"by": BY_OPERATOR})

        try:
            action, decision = await self._desk.wait(pending, weigh)
        except TimeoutError:
            return deny(f"Nobody answered within {self._desk.seconds:g} seconds. {question.reason}", rule=rule)
        self._breakpoints[watched].stepping = action == "step"
        if action == "abort":
            watched.ended_by = decision
            guard.mark_cut_short(watched, decision)
        return decision


def _subjects(opened: Opened, turn: Turn) -> list[tuple[Call | None, Any]]:
    """What there is to decide on: each call with its real arguments or, as `None`, the words."""
    return [(call, opened.arguments[call.index]) for call in turn.calls] or [(None, None)]


def _is_editable(opened: Opened, turn: Turn) -> bool:
    return not may_be_server_held(opened.asked.api, opened.asked.params.raw, turn.turn)


def _raise_denial(decisions: list[Decision]) -> None:
    for decision in decisions:
        if decision.verdict == "deny":
            raise Denied(decision)
