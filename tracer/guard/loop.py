"""The guarded loop. It is written once, and a `Runner` makes it synchronous or not."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tracer.errors import TracerError
from tracer.guard.checkpoint import Checkpoint, latest, looping
from tracer.guard.dispatch import Dispatcher
from tracer.guard.runners import AsyncRunner, Runner, is_async
from tracer.guard.verdicts import Denied, error_text
from tracer.guard.watch import Watched
from tracer.guard.wrapping import Timer
from tracer.model import Decision, Json, Run, Status, Turn, Usage
from tracer.record.exchange import Exchange
from tracer.wire import ANTHROPIC, APIS, CHAT, RESPONSES, Api, answer_of, request_body
from tracer.wire.guarding import result_messages, tool_definition

RESUMES_TAG = "resumes"
_MAX_TOKENS = 4096
_KEPT_ON_RESUMING = ("model", "max_tokens", "system", "instructions")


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
        self._watched: Watched | None = None
        self._text = ""

    async def run(self) -> Outcome:
        """An error of the API goes on to the caller, as it would from the client."""
        if not (self._messages or self._watched):
            raise TracerError("loop() needs messages=, or resume= with the run to go on from.")
        try:
            watched = self._watched or await self._ask()
            while (outcome := await self._act(watched)) is None:
                watched = await self._ask()
            return outcome
        except Denied as denied:
            return self._outcome("incomplete", f"{denied.decision.rule}: {denied.decision.reason}")
        finally:
            self._dispatcher.journal.close()

    async def _act(self, watched: Watched) -> Outcome | None:
        """Take the model's answer. Gives the outcome if the loop ends here."""
        builder = watched.live.builder
        turn = builder.last
        if not isinstance(turn, Turn):
            return self._outcome(builder.status, turn.summary() if turn else None)
        self._messages += watched.reply.messages
        self._text = "".join(b["text"] for b in watched.reply.content if b.get("type") == "text") or self._text
        if builder.waiting and turn.stop_reason != "refusal":
            self._messages += result_messages(self._api, await self._dispatcher.answer(watched, turn.calls))
            return None
        if turn.calls or builder.status != "complete" or turn.stop_reason == "refusal":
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

    async def _ask(self) -> Watched:
        """The checkpoint sees the request and its answer go by, and raises `Denied` at a cap."""
        api, client = self._api, self._client
        request = {**self._params, api.history_field: self._messages}
        if self._dispatcher.tools:
            request["tools"] = [tool_definition(api, tool.definition) for tool in self._dispatcher.tools]
        if api is ANTHROPIC:
            request.setdefault("max_tokens", _MAX_TOKENS)
            resource = client.beta.messages if "betas" in request else client.messages
        else:
            resource = client.chat.completions if api is CHAT else client.responses
        token = looping.set(True)
        try:
            answer = await resource.create(**request) if self.is_async else resource.create(**request)
            if request.get("stream"):
                _ = [each async for each in answer] if self.is_async else list(answer)
        finally:
            looping.reset(token)
        opened = latest.get()
        if opened is None or opened.step is None:
            raise TracerError("The model's answer could not be read, so none of its calls was run.")
        self._watched = opened.watched
        return opened.watched

    def _outcome(self, status: Status, reason: str | None = None) -> Outcome:
        meter = None if self._watched is None else self._watched.judge.meter
        usage, turns = (Usage(), 0) if meter is None else (meter.usage or Usage(), meter.turns)
        return Outcome(status, self._text, self._messages, usage, turns, reason)

    def resume(self, reference: str, load: Callable[[str], Run]) -> None:
        """Go on from the last answer of a saved run, with the writes and the usage of all the runs behind it."""
        runs = [load(reference)]
        while (earlier := runs[-1].tags.get(RESUMES_TAG)) and earlier not in [each.id for each in runs]:
            runs.append(load(earlier))
        run = next((each for each in runs if each.turn_count), None)
        if run is None:
            raise TracerError(f"The run {runs[0].id} has no turn to resume from. Start it again.")
        turn = run.turns[-1]
        if turn.request.sent is not None or (turn.request.api == ANTHROPIC.name) != (self._api is ANTHROPIC):
            raise TracerError(f"The run {run.id} was not made by loop() with a client of this kind.")
        self._api, body = APIS[turn.request.api], request_body(run, turn)
        self._messages = list(run.history(turn))
        self._params = {**{key: body[key] for key in _KEPT_ON_RESUMING if key in body}, **self._params}
        response = run.responses.get(turn.index) or self._api.write_response(answer_of(turn), stream=False)
        exchange = Exchange(self._api.name, "", {}, json.dumps(body).encode(), time.time(), response.status)
        exchange.response_headers, exchange.chunks = response.headers, [response.body]
        opened = self._checkpoint.guard.open(exchange)
        self._checkpoint.guard.close(opened, recorded=False)
        self._watched = watched = opened.watched
        used = [each.usage for each in runs if each.turn_count]
        watched.judge.meter.turns = sum(each.turn_count for each in runs)
        watched.judge.meter.usage = sum(used[1:], used[0])
        watched.tags[RESUMES_TAG] = runs[0].id
        self._dispatcher.journal.run_id, self._dispatcher.resumed = runs[-1].id, True
