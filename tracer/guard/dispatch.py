"""Carrying out one turn's calls for the guarded loop: reads side by side, writes one at a time and once."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from tracer.analysis.effects import effect_of
from tracer.errors import TracerError
from tracer.guard.checkpoint import Checkpoint
from tracer.guard.journal import Journal
from tracer.guard.limits import canonical
from tracer.guard.pages import Pages
from tracer.guard.policy import PAGER
from tracer.guard.runners import Runner
from tracer.guard.tools import KEY_PARAMETER, Runnable, as_data, failure_text, is_transient, with_note
from tracer.guard.verdicts import MASK, Denied, allow, ask, cannot_judge, deny
from tracer.guard.watch import Opened
from tracer.guard.wrapping import Timer
from tracer.model import Block, Call, Content, Decision

CONCURRENCY = 8
"""Of one tool's reads, unless the policy says otherwise."""
REPEAT_RULE = "idempotency"
_REPEAT = "this is a repeat. The same call was already carried out, so it did not run again, and this is its result."


class Dispatcher:
    def __init__(self, tools: Iterable[Any], checkpoint: Checkpoint, runner: Runner, timed: Timer) -> None:
        self._checkpoint, self._guard, self._runner, self._timed = checkpoint, checkpoint.guard, runner, timed
        self._policy = self._guard.policy
        self.journal = Journal(self._guard)
        self._pages = Pages(self._policy.limits.result_tokens, self._guard.masker, self.journal)
        self.tools = [*map(Runnable.of, tools), *self._pages.tools]
        self._by_name = {tool.definition.get("name"): tool for tool in self.tools if tool.call}
        if len(self._by_name) < sum(tool.call is not None for tool in self.tools):
            raise TracerError("Two tools have the same name.")
        self._cache: dict[bytes, Content] = {}

    async def answer(self, opened: Opened, calls: list[Call]) -> list[Block]:
        """A result for every call, in order. Each is judged only when its time has come."""
        results: dict[int, Block] = {}
        self.journal.watched = watched = opened.watched
        if not all(map(self.only_reads, calls)):
            with contextlib.suppress(TracerError):  # the write itself will be denied, with the reason
                await self._runner.call(self.journal.start)
        for reads, group in groupby(calls, self.only_reads):
            queues: dict[str, deque[tuple[Call, Any]]] = defaultdict(deque)
            for call in group:
                arguments = opened.arguments[call.index]
                decision = self._checkpoint.judge(watched, call, arguments)
                try:
                    if reads:
                        queues[call.name].append((call, await self._cleared(opened, call, arguments, decision)))
                    else:
                        results[call.index] = await self._write(opened, call, arguments, decision)
                except Denied as denied:
                    results[call.index] = self._result(call, denied.text, failed=True)
            lanes = [
                self._read(queue, results)
                for name, queue in queues.items()
                for _ in range(min(len(queue), self._policy.tool(name).concurrency or CONCURRENCY))
            ]
            await self._runner.together(lanes)
        return [await self._runner.call(self._finished, opened, call, results[call.index]) for call in calls]

    def only_reads(self, call: Call) -> bool:
        tier = self._policy.tool(call.name).tier
        if tier is None and not self._checkpoint.has_policy:
            return effect_of(call.name, call.arguments, call.tool) == "read"
        return tier == "read"

    async def _cleared(self, opened: Opened, call: Call, arguments: Any, decision: Decision) -> Any:
        """The arguments to run a call with. Raises `Denied`."""
        watched = opened.watched
        if decision.verdict != "deny" and (obstacle := self._obstacle(opened, call, arguments)):
            decision = self._guard.record(watched, obstacle, call)
        decision = await self._checkpoint.put(watched, call, arguments, decision, self._runner)
        opened.settled[call.index] = arguments, decision
        if decision.verdict == "deny":
            raise Denied(decision)
        return arguments if decision.arguments is None else decision.arguments

    def _obstacle(self, opened: Opened, call: Call, arguments: Any) -> Decision | None:
        if call.name not in self._by_name:
            return deny(f"There is no code to run {call.name} with.", rule="unknown-tool")
        if opened.watched.resumes and MASK in repr(arguments):
            return cannot_judge("An argument holds a secret that was masked when the run was saved. Fetch it again.")
        return None

    async def _read(self, queue: deque[tuple[Call, Any]], results: dict[int, Block]) -> None:
        """One of the lanes that share a tool's queue."""
        with contextlib.suppress(IndexError):
            while True:
                call, arguments = queue.popleft()
                key = canonical(call.name, arguments)
                try:
                    content = self._cache[key] if key in self._cache else await self._run(call, arguments, call.id)
                except Exception as error:
                    results[call.index] = self._result(
                        call, failure_text(error, self._guard.masker, writes=False), failed=True
                    )
                else:
                    results[call.index] = self._result(call, content)
                    if self._policy.tool(call.name).cache:
                        self._cache[key] = content

    async def _write(self, opened: Opened, call: Call, arguments: Any, decision: Decision) -> Block:
        """Raises `Denied`."""
        if decision.verdict == "deny":
            raise Denied(decision)
        journal, run, watched = self.journal, self._runner.call, opened.watched
        try:
            await run(journal.prepare)
            keys = [journal.key(call.name, arguments if decision.arguments is None else decision.arguments)]
            begun, first = await run(journal.look_up, keys[0])
            if first is None:
                if begun:
                    doubt = ask("This same call was begun before, and nobody knows whether it took effect.")
                    doubt.rule, doubt.arguments = "unknown-outcome", decision.arguments
                    decision = self._guard.record(watched, doubt, call)
                arguments = await self._cleared(opened, call, arguments, decision)
                if (edited := journal.key(call.name, arguments)) not in keys:
                    keys.append(edited)
                    first = (await run(journal.look_up, edited))[1]
            if first is not None:
                self._guard.record(
                    watched, allow("Already done: the first result is given again.", rule=REPEAT_RULE), call
                )
                return self._result(call, with_note(first, _REPEAT))
            await run(lambda: journal.begin(keys, again=begun))
        except Denied:
            raise
        except TracerError as error:
            why = f"It did not run, because a write is noted in the database first, and that failed. {error}"
            raise Denied(self._guard.record(watched, deny(why, rule="write-ahead"), call)) from error
        return await self._carry_out(call, arguments, keys)

    async def _carry_out(self, call: Call, arguments: Any, keys: list[str]) -> Block:
        """If the outcome cannot be noted, the journal goes on saying that it is unknown."""
        self._cache.clear()
        try:
            content = await self._run(call, arguments, keys[-1])
        except Exception as error:
            if not is_transient(error):
                with contextlib.suppress(TracerError):
                    await self._runner.call(self.journal.forget, keys)
            return self._result(call, failure_text(error, self._guard.masker, writes=True), failed=True)
        with contextlib.suppress(TracerError):
            await self._runner.call(self.journal.finish, keys, content)
        return self._result(call, content)

    async def _run(self, call: Call, arguments: Any, key: str) -> Content:
        tool = self._by_name[call.name]
        assert tool.call is not None
        with self._timed(call.id):
            output = await self._runner.call(
                tool.call, {**arguments, KEY_PARAMETER: key} if tool.takes_key else arguments
            )
        return as_data(output)

    @staticmethod
    def _result(call: Call, content: Content, *, failed: bool = False) -> Block:
        return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": failed}

    def _finished(self, opened: Opened, call: Call, result: Block) -> Block:
        content = result["content"]
        if (settled := opened.settled.get(call.index)) and settled[1].verdict == "modify" and not result["is_error"]:
            content = with_note(content, f"it ran with changed arguments: {as_data(call.arguments)}")
        return {
            **result,
            "content": content if call.name == PAGER and not result["is_error"] else self._pages.cap(content),
        }
