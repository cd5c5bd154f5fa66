"""Building one run from its messages and answers. Every source of runs goes through here."""

import json
import secrets
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from tracer import jsonio
from tracer.analysis.cost import price
from tracer.analysis.outcome import looks_failed
from tracer.analysis.tokens import estimate
from tracer.model import (
    Attempt,
    Block,
    Call,
    Decision,
    Exchanged,
    Json,
    Message,
    Notice,
    Request,
    Response,
    Result,
    Run,
    Setup,
    Status,
    Step,
    Steps,
    Tool,
    Turn,
    Usage,
    blocks_of,
)
from tracer.record.history import History, Offered
from tracer.text import plural
from tracer.wire import Api, Bill, Params, Reply, WireMessage
from tracer.wire.anthropic import changed_tools

S = TypeVar("S", bound=Step)

_UNFINISHED = frozenset({"pause_turn", "compaction"})
_CUT_OFF = frozenset({"max_tokens", "model_context_window_exceeded", "schema_enforcement_failed", "server_timeout"})


def new_run_id() -> str:
    return secrets.token_hex(6)


class RunBuilder:
    """For each request: `configure`, then `sync` or `extend`, then `turn` or `attempt`. Input must be masked."""

    def __init__(self, run: Run, on_step: Callable[[Step], object] | None = None) -> None:
        self.run = run
        self.steps = run.steps = Steps()
        self._messages: list[Json] = []
        self._responses: dict[int, Response] = {}
        run.messages, run.responses = self._messages, self._responses
        self.history = History(self._messages)
        self.on_step = on_step
        self.now: float | None = None
        """The time to stamp new steps with."""
        self.revised: set[int] = set()
        """Steps that were filled in after they were added."""
        self.setup: Setup | None = None
        self.last: Exchanged | None = None
        self.open_calls: dict[int, Call] = {}
        self._declared: Params | None = None
        self._calls: dict[str, list[Call]] = {}
        self._attempts: list[int] = []
        self._capped = self._has_usage = False

    def configure(self, params: Params) -> None:
        """Take the system prompt and tools of the next request."""
        old = self._declared
        if params.inherits_setup:
            return
        if old is None or (old is not params and (old.system, old.tools) != (params.system, params.tools)):
            self._set_up(params.system, params.tools, inline=False)
        self._declared = params

    def sync(self, messages: list[WireMessage]) -> None:
        """Take a request's whole history, however much of it was rewritten."""
        keep = self.history.shared(messages, verbatim=True)
        self._replace(keep, messages[keep:])

    def extend(self, messages: list[WireMessage], after: Offered | None = None) -> None:
        """Take only what follows an answer, by default the last one."""
        if after is None and self.history.offered:
            after = self.history.offered[-1]
        if after is None:
            self._replace(len(self.history.messages), messages)
        else:
            self._replace(after.after, [*after.messages, *messages])

    def request(self, api: Api, params: Json, **fields: Any) -> Request:
        """Describe the request that the history now amounts to, for the next `turn` or `attempt`."""
        base = None if self.last is None else self.last.index
        request = Request(api=api.name, base=base, history=self.history.take_delta(), **fields)
        request.params = params  # not through validation, which would copy what turns can share
        return request

    def turn(
        self,
        api: Api,
        request: Request,
        reply: Reply,
        response: Response | None = None,
        *,
        said: list[WireMessage] | None = None,
        **fields: Any,
    ) -> Turn:
        """Add an answer and its calls. `said` is `reply.messages`, if read already; `fields` are those of `Turn`."""
        uses = [block for block in reply.content if block.get("type") == "tool_use"]
        usage, priced_as = self._priced(api, reply)
        turn = Turn(
            request=request,
            model=reply.model,
            content=reply.content,
            usage=usage,
            priced_as=priced_as,
            stop_reason=reply.stop_reason,
            response_id=reply.id,
            context_tokens=reply.context_tokens or usage.prompt_tokens,
            cleared_tokens=reply.cleared_tokens,
            tokens=estimate(reply.content),
            call_count=len(uses),
            attempt_steps=self._attempts,
            **fields,
        )
        self._attempts = []
        self._count(usage)
        self._add_exchange(turn, response)
        self.run.turn_count += 1
        self.run.call_count += len(uses)
        self.run.model = turn.model or self.run.model
        self.now = None if turn.at is None else turn.at + (turn.duration_ms or 0) / 1000
        steps: dict[Hashable, int] = {}
        for block in uses:
            call = self._call(block, turn.turn, parallel=len(uses))
            self.open_calls[call.index] = call
            steps["call", call.id] = call.index
        messages = said or [api.read_message(message) for message in reply.messages]
        steps = {**{part: turn.index for message in messages for part in message.parts}, **steps}
        self.history.offer(Offered(reply.id, messages, len(self.history.messages), steps, turn.index))
        return turn

    def attempt(
        self, api: Api, request: Request, partial: Reply, response: Response | None = None, **fields: Any
    ) -> Attempt:
        """Add a request that failed. `fields` are further fields of `Attempt`."""
        usage, _ = self._priced(api, partial)
        attempt = Attempt(request=request, model=partial.model, content=partial.content, usage=usage, **fields)
        if usage.total_tokens is not None:
            self._count(usage)
        self._add_exchange(attempt, response)
        self._attempts.append(attempt.index)
        self.run.model = self.run.model or attempt.model
        return attempt

    def find_call(self, call_id: str) -> Call | None:
        """Mocks and some servers reuse ids: an unanswered call goes before an answered one."""
        calls = self._calls.get(call_id)
        if not calls:
            return None
        recent = calls[-calls[-1].parallel :]
        waiting = (call for call in recent if call.result_step is None and call.turn == calls[-1].turn)
        return next(waiting, calls[-1])

    def renumber(self, call: Call, call_id: str) -> None:
        """The client sends this call back under an id of its own making."""
        self._calls.setdefault(call_id, []).append(call)
        self.history.offered[-1].steps["call", call_id] = call.index

    def decide(self, decision: Decision) -> Decision:
        """A `call_step` that is already set tells apart calls that share an id."""
        call = None if decision.call is None else self.find_call(decision.call)
        if decision.call_step is not None and isinstance(named := self.steps[decision.call_step], Call):
            call = named
        if call is not None:
            decision.call_step, decision.name = call.index, call.name
        return self._add(decision, call.turn if call else max(1, self.run.turn_count))

    def time_call(self, call: Call, duration_ms: float, traceback: str | None) -> None:
        call.duration_ms, call.traceback, call.failed = duration_ms, traceback, traceback is not None
        self.revised.add(call.index)

    def notice(self, notice: Notice) -> Notice:
        self._capped |= notice.reason == "cap"
        return self._add(notice, max(1, self.run.turn_count) if notice.reason == "cap" else None)

    @property
    def waiting(self) -> bool:
        """Whether the last turn asks for another."""
        last = self.last
        if not isinstance(last, Turn) or self._capped:
            return False
        return last.stop_reason in _UNFINISHED or (last.call_count > 0 and last.stop_reason not in _CUT_OFF)

    @property
    def status(self) -> Status:
        """What the run comes to if nothing more happens."""
        last = self.last
        if self._capped:
            return "incomplete"
        if isinstance(last, Attempt):
            return "incomplete" if last.failure in ("hangup", "cut_short") else "failed"
        if not isinstance(last, Turn):
            return "incomplete"
        # A forced last call that nobody answers is there to shape the output.
        unanswered = any(not (last.forced and call.turn == last.turn) for call in self.open_calls.values())
        stopped_early = last.stop_reason in _CUT_OFF or last.stop_reason == "pause_turn"
        return "incomplete" if unanswered or stopped_early else "complete"

    def finish(self) -> Run:
        self.run.status = self.status
        return self.run

    def _add(self, step: S, turn: int | None = None) -> S:
        run = self.run
        step.index, step.turn = len(self.steps), run.turn_count + 1 if turn is None else turn
        if (at := step.at or self.now) is not None:
            step.at = at
            if run.started_at is None or at < run.started_at:
                run.started_at = at
            if (ended := at + (vars(step).get("duration_ms") or 0) / 1000) > (run.ended_at or 0):
                run.ended_at = ended
        self.steps.append(step)
        if self.on_step is not None:
            self.on_step(step)
        return step

    def _add_exchange(self, step: Exchanged, response: Response | None) -> None:
        step.setup_step = None if self.setup is None else self.setup.index
        self.last = step
        if response is not None:
            self._responses[len(self.steps)] = response
        self._add(step)

    def _priced(self, api: Api, reply: Reply) -> tuple[Usage, str | None]:
        usage = reply.usage
        if usage.total_tokens is None or usage.cost_usd is not None:
            return usage, None
        cost, priced_as = price(reply.bills or [Bill.of(reply.model, usage)], api.provider, self.now)
        return usage.model_copy(update={"cost_usd": cost}), priced_as

    def _count(self, usage: Usage) -> None:
        self.run.usage = self.run.usage + usage if self._has_usage else usage
        self._has_usage = True

    def _set_up(self, system: str | None, tools: list[Tool] | None, *, inline: bool) -> None:
        loaded = [tool.model_dump(exclude_none=True) for tool in tools or () if not getattr(tool, "defer_loading", 0)]
        tokens = estimate(system or "") + (estimate(json.dumps(loaded)) if loaded else 0)
        self.setup = Setup(system=system, tools=tools, inline=inline, tokens=tokens)
        self._add(self.setup)

    def _replace(self, keep: int, tail: list[WireMessage]) -> None:
        change = self.history.compare(keep, tail)
        if change.dropped:
            for index in change.dropped:
                self.open_calls.pop(index, None)
            text = f"The client rewrote the history: {plural(len(change.dropped), 'step')} left the context."
            self.notice(Notice(reason="rewrite", text=text, dropped=change.dropped))
        steps = [
            self._take(message, carried, context=place < change.fresh_from)
            for place, (message, carried) in enumerate(zip(tail, change.carried, strict=True))
        ]
        self.history.replace(keep, tail, steps)

    def _take(self, message: WireMessage, carried: list[Any], *, context: bool) -> list[int]:
        """Add steps for the parts of a message that no step holds yet."""
        if None not in carried:
            return carried
        if message.role == "assistant":
            uses = [block for block in message.blocks if block.get("type") == "tool_use"]
            if len(carried) > len(uses) and carried[-1] is None:
                words = [block for block in message.blocks if block.get("type") != "tool_use"]
                carried[-1] = self._message("assistant", words, context=True).index
            for place, block in enumerate(uses):
                if carried[place] is None:
                    carried[place] = self._call(block, None, parallel=len(uses), context=True).index
            return carried
        others: list[int] = []
        after_text = False
        for place, block in enumerate(message.blocks):
            is_result = block.get("type") == "tool_result"
            if carried[place] is None and is_result:
                carried[place] = self._result(block, after_text, context=context).index
            elif carried[place] is None:
                others.append(place)
            after_text |= not is_result
        if others:
            blocks = [message.blocks[place] for place in others]
            index = self._message(message.role, blocks, context=context).index
            for place in others:
                carried[place] = index
            if self.setup and (tools := changed_tools(self.setup.tools, blocks)) is not None:
                self._set_up(self.setup.system, tools, inline=True)
        return carried

    def _message(self, role: str, blocks: list[Block], *, context: bool) -> Message:
        return self._add(Message(role=role, content=blocks, context=context, tokens=estimate(blocks)))

    def _call(self, block: Block, turn: int | None, **fields: Any) -> Call:
        arguments = block.get("input", {})
        call = Call(
            id=str(block.get("id")),
            name=".".join(str(block[key]) for key in ("toolset_name", "name") if block.get(key)),
            arguments=arguments,
            setup_step=None if self.setup is None else self.setup.index,
            tokens=estimate(jsonio.encode(arguments).decode()),
            **fields,
        )
        self._calls.setdefault(call.id, []).append(call)
        return self._add(call, turn)

    def _result(self, block: Block, after_text: bool, *, context: bool) -> Result:
        content, status, flag = block.get("content"), block.get("status"), block.get("is_error")
        content = content if isinstance(content, str) else blocks_of(content)
        result = Result(
            call=str(block.get("tool_use_id")),
            content=content,
            is_error=status == "failed" if status else (None if flag is None else bool(flag)),
            running=status == "running",
            after_text=after_text,
            tokens=estimate(content),
        )
        call = self.find_call(result.call)
        if context and call is not None and not call.context:
            # Where ids are reused, a result from before the model's last words is not for the newest call.
            call = next((old for old in reversed(self._calls[result.call]) if old.result_step is not None), call)
        raised = call is not None and call.traceback is not None
        # Many loops send a tool's error as an ordinary string, with `is_error: false`.
        result.failed = raised or bool(result.is_error) or looks_failed(result.text)
        if call is None:
            return self._add(result, max(1, self.run.turn_count))
        earlier = call.result
        # A second version of a final result is the client editing its history.
        edited = earlier is not None and not earlier.running
        result.call_step, result.name, result.context = call.index, call.name, call.context or edited
        if not edited:
            call.result_step = len(self.steps)
            self.revised.add(call.index)
            if not result.running:
                self.open_calls.pop(call.index, None)
        return self._add(result, None if edited else call.turn)
