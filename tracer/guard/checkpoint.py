"""Guardrails inside the agent's process: what the guarded loop, the one-line check and wrapped tools all go through."""

import copy
import logging
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tracer.errors import TracerError
from tracer.guard.pending import ASK_SECONDS, Pending
from tracer.guard.policy import Policy, did_you_mean
from tracer.guard.runners import Runner
from tracer.guard.verdicts import (
    BY_OPERATOR,
    Denied,
    allow,
    cannot_judge,
    deny,
    modify,
    nobody_to_ask,
    unreadable_request,
)
from tracer.guard.watch import Guard, Opened, Watched
from tracer.model import Call, Decision
from tracer.record.exchange import Exchange
from tracer.record.recorder import Recorder

log = logging.getLogger("tracer")

Ask = Callable[[Pending], Any]
"""Gives `True` to approve, a dict to approve with those arguments, and anything else to deny."""

LOOP_DEFAULTS = {"tiers": {"irreversible": "allow"}, "limits": {"turns": 100, "result_tokens": 10_000}}
"""What the guarded loop keeps to in a recording that has no policy."""

_terminal = threading.Lock()
looping = ContextVar("looping", default=False)
latest: ContextVar[Opened | None] = ContextVar("latest", default=None)
"""The last request that this thread or task sent."""
_running: ContextVar[str | None] = ContextVar("running", default=None)


class Checkpoint:
    def __init__(self, policy: Policy | None, recorder: Recorder, ask: Ask | None) -> None:
        self.has_policy = policy is not None
        self.guard = Guard(policy or Policy.load(LOOP_DEFAULTS), recorder)
        self._ask = ask
        self._phase: str | None = None
        self._on_the_way: dict[int, Opened] = {}

    def enter_phase(self, name: str) -> None:
        if name not in (phases := list(self.guard.policy.phases)):
            raise TracerError(f"The policy has no phase {name!r}.{did_you_mean(name, phases)}")
        self._phase = name

    def gate(self, exchange: Exchange) -> None:
        """Raises `Denied` if a request must not be sent."""
        if self.has_policy or looping.get():
            latest.set(None)
            try:
                opened = self.guard.open(exchange, _running.get())
            except Exception as error:
                raise Denied(unreadable_request(error)) from error
            latest.set(opened)
            if refusal := self.guard.admit(opened):
                raise Denied(refusal)
            self._on_the_way[id(exchange)] = opened

    def observe(self, exchange: Exchange) -> None:
        """If this fails, the answer's calls stay unknown, and so are denied."""
        if opened := self._on_the_way.pop(id(exchange), None):
            try:
                self.guard.close(opened)
            except Exception as error:
                log.warning("tracer: the policy could not read an answer (%s)", type(error).__name__)

    @contextmanager
    def running(self, call_id: str) -> Iterator[None]:
        """A conversation that starts meanwhile is a sub-agent of this call's run."""
        token = _running.set(call_id)
        try:
            yield
        finally:
            _running.reset(token)

    def find(self, call_id: str | None, name: str | None, arguments: Any) -> tuple[Opened, Call]:
        """The open call that a block stands for or, without an id, that a tool is being called for."""
        mine = latest.get()

        def fits(opened: Opened, call: Call) -> bool:
            is_it = call.index not in opened.taken if call_id is None else call.id == call_id
            return is_it and call.index in opened.arguments and name in (None, call.name, call.name.rpartition(".")[2])

        def likeness(found: tuple[Opened, Call]) -> tuple[bool, bool, bool]:
            opened, call = found
            return opened.arguments[call.index] == arguments, opened is mine, call.index not in opened.settled

        with self.guard.lock:
            found = [
                (watched.answered, call)
                for watched in self.guard.runs
                for call in watched.live.builder.open_calls.values()
                if watched.answered and fits(watched.answered, call)
            ]
            if not found:
                why = "No finished answer of a wrapped client holds this call. Use the client that rec.wrap() returns."
                refusal = cannot_judge(why).model_copy(update={"call": call_id, "name": name})
                self.guard.recorder.decide(refusal)
                raise Denied(refusal)
            opened, call = max(found, key=likeness)
            if call_id is None:
                opened.taken.add(call.index)
            return opened, call

    async def check(self, call_id: str | None, name: str | None, arguments: Any, runner: Runner) -> tuple[Call, Any]:
        """The call, and the arguments to run it with. Raises `Denied`. A call that is checked twice is decided once."""
        opened, call = self.find(call_id, name, arguments)
        watched, arguments = opened.watched, opened.arguments[call.index] if arguments is None else arguments
        checked, decision = opened.settled.get(call.index, (None, None))
        if decision is None or arguments not in (checked, decision.arguments):
            decision = await self.put(watched, call, arguments, self.judge(watched, call, arguments), runner)
            opened.settled[call.index] = copy.deepcopy(arguments), decision
        if decision.verdict == "deny":
            raise Denied(decision)
        return call, arguments if decision.arguments is None else decision.arguments

    def judge(self, watched: Watched, call: Call, arguments: Any) -> Decision:
        self.guard.enter_phase(watched, self._phase)
        return self.guard.record(watched, self.guard.judge(watched, call, arguments), call)

    async def put(
        self, watched: Watched, call: Call | None, arguments: Any, decision: Decision, runner: Runner
    ) -> Decision:
        """Put an `ask` to a person and record the answer. Any other decision is already final."""
        if decision.verdict != "ask":
            return decision
        arguments = arguments if decision.arguments is None else decision.arguments
        return self.guard.record(watched, await self._answer(watched, call, arguments, decision, runner), call)

    async def _answer(
        self, watched: Watched, call: Call | None, arguments: Any, question: Decision, runner: Runner
    ) -> Decision:
        rule = question.rule
        if self._ask is None and not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return nobody_to_ask(question)
        if isinstance(pending := self.guard.pending(watched, call, arguments, question), Decision):
            return pending
        try:
            answer = await runner.call(self._ask or _ask_at_the_terminal, pending)
        except Exception as error:
            return deny(f"Asking a person failed with {type(error).__name__}: {error}", rule=rule)
        if isinstance(answer, dict) and call is not None:
            return self.guard.edited(watched, call, arguments, answer, rule)
        if answer is not True:
            decision = deny("A person said no.", rule=rule)
        elif question.arguments is None:
            decision = allow("A person approved it.", rule=rule)
        else:
            decision = modify(arguments, "A person approved it.", rule=rule)
        return decision.model_copy(update={"by": BY_OPERATOR})


def _ask_at_the_terminal(pending: Pending) -> bool:
    with _terminal:
        if sys.platform != "win32":
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        print(f"\ntracer: {pending.describe()}\nAllow it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.platform != "win32" and not select.select([sys.stdin], [], [], ASK_SECONDS)[0]:
            raise TimeoutError(f"no answer in {ASK_SECONDS} seconds")
        return sys.stdin.readline().strip().lower() in ("y", "yes")
