"""The guarded loop. It is written once, and a `Runner` makes it synchronous or not."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tracer.errors import TracerError
from tracer.guard.checkpoint import Checkpoint, latest, looping
from tracer.guard.dispatch import Dispatcher
from tracer.guard.resuming import Saved
from tracer.guard.runners import AsyncRunner, Runner, is_async
from tracer.guard.verdicts import Denied, error_text
from tracer.guard.watch import Opened, Watched
from tracer.guard.wrapping import Timer
from tracer.model import Decision, Json, Run, Status, Turn, Usage
from tracer.wire import ANTHROPIC, CHAT, RESPONSES, Api
from tracer.wire.guarding import result_messages, tool_definition

_MAX_TOKENS = 4096


@dataclass(frozen=True)
class Outcome:
    status: Status
    """`complete` only if the model finished by itself."""
    text: str
    """The model's last words, which for an incomplete run are a partial result."""
    messages: list[Json]
    """The whole conversation, in which every call has a result."""
    usage: Usage
    turns: int
    reason: str | None = None
    """Why it is not complete."""


class Loop:
    def __init__(self, client: Any, tools: Iterable[Any], params: Json, checkpoint: Checkpoint, timed: Timer) -> None:
        """`client` is a wrapped one. `params` are those of its `create`."""
        self.is_async = is_async(client.close)
        self._client, self._params, self._checkpoint = client, dict(params), checkpoint
        self._runner = AsyncRunner() if self.is_async else Runner()
        self._dispatcher = Dispatcher(tools, checkpoint, self._runner, timed)
        if not self.is_async and any(is_async(tool.call) for tool in self._dispatcher.tools):
            raise TracerError("An async tool needs an async client.")
        self._api: Api = ANTHROPIC if not hasattr(client, "chat") else RESPONSES if "input" in params else CHAT
        opening = self._params.pop(self._api.history_field, [])
        self._messages = [{"role": "user", "content": opening}] if isinstance(opening, str) else list(opening)
        self._latest: Opened | None = None
        self._text = ""

    async def run(self) -> Outcome:
        """An error of the API goes on to the caller, as it would from the client."""
        if not (self._messages or self._latest):
            raise TracerError("loop() needs messages=, or resume= with the run to go on from.")
        try:
            self._latest = self._latest or await self._ask()
            while (outcome := await self._act(self._latest)) is None:
                self._latest = await self._ask()
            return outcome
        except Denied as denied:
            return self._outcome("incomplete", f"{denied.decision.rule}: {denied.decision.reason}")
        finally:
            self._dispatcher.journal.close()

    async def _act(self, opened: Opened) -> Outcome | None:
        """Take the model's answer. Gives the outcome if the loop ends here."""
        watched, turn = opened.watched, opened.step
        if not isinstance(turn, Turn):
            return self._outcome(opened.status, turn.summary() if turn else None)
        self._messages += opened.reply.messages
        self._text = "".join(b["text"] for b in opened.reply.content if b.get("type") == "text") or self._text
        if opened.waiting and turn.stop_reason != "refusal":
            self._messages += result_messages(self._api, await self._dispatcher.answer(opened, turn.calls))
            return None
        if turn.calls or opened.status != "complete" or turn.stop_reason == "refusal":
            text = error_text("not_run", "The answer that made this call was cut off.")
            unrun = [
                {"type": "tool_result", "tool_use_id": c.id, "content": text, "is_error": True} for c in turn.calls
            ]
            self._messages += result_messages(self._api, unrun)
            return self._outcome("incomplete", f"The model stopped early ({turn.stop_reason}).")
        if objection := watched.judge.on_words():
            await self._object(watched, objection)
        return self._outcome("complete")

    async def _object(self, watched: Watched, objection: Decision) -> None:
        guard = self._checkpoint.guard
        decision = await self._checkpoint.put(watched, None, None, guard.record(watched, objection), self._runner)
        if decision.verdict == "deny":
            guard.mark_cut_short(watched, decision)
            raise Denied(decision)

    async def _ask(self) -> Opened:
        """The checkpoint sees the request and its answer go by, and raises `Denied` at a cap."""
        api = self._api
        request = {**self._params, api.history_field: self._messages}
        if self._dispatcher.tools:
            request["tools"] = [tool_definition(api, tool.definition) for tool in self._dispatcher.tools]
        if api is ANTHROPIC:
            request.setdefault("max_tokens", _MAX_TOKENS)
        token = looping.set(True)
        try:
            answer = await self._create(**request) if self.is_async else self._create(**request)
            if request.get("stream"):
                _ = [each async for each in answer] if self.is_async else list(answer)
        finally:
            looping.reset(token)
        opened = latest.get()
        if opened is None or opened.step is None:
            raise TracerError("The model's answer could not be read, so none of its calls was run.")
        return opened

    @property
    def _create(self) -> Any:
        client = self._client
        if self._api is ANTHROPIC:
            return (client.beta if "betas" in self._params else client).messages.create
        return (client.chat.completions if self._api is CHAT else client.responses).create

    def _outcome(self, status: Status, reason: str | None = None) -> Outcome:
        meter = None if self._latest is None else self._latest.watched.judge.meter
        usage, turns = (Usage(), 0) if meter is None else (meter.usage or Usage(), meter.turns)
        return Outcome(status, self._text, self._messages, usage, turns, reason)

    def resume(self, reference: str, load: Callable[[str], Run]) -> None:
        """Go on from the last answer of a saved run, with the writes and the usage of all the runs behind it."""
        saved, journal = Saved.load(reference, load), self._dispatcher.journal
        if (saved.api is ANTHROPIC) != (self._api is ANTHROPIC):
            raise TracerError(f"The run {saved.run.id} was made with a client of another kind.")
        self._api, params = saved.api, saved.params
        self._messages = list(params.pop(self._api.history_field))
        taken = inspect.signature(self._create).parameters
        self._params = {**{key: value for key, value in params.items() if key in taken}, **self._params}
        self._latest = saved.reopen(self._checkpoint.guard)
        journal.watched = self._latest.watched
        if not (all(map(self._dispatcher.only_reads, saved.run.calls)) or journal.was_started()):
            journal.close()
            raise TracerError(
                f"The run {saved.run.id} was not made by loop() with this database, so its writes could be repeated."
            )
