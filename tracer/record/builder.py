"""Building one run from its messages and answers. Every source of runs goes through here."""

import json
import secrets
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tracer import jsonio
from tracer.analysis.cost import price
from tracer.analysis.outcome import looks_failed
from tracer.analysis.tokens import estimate, tokens_in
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
    text_of,
)
from tracer.model.plain import unchecked
from tracer.model.usage import summed
from tracer.record.history import History, Offered
from tracer.text import plural
from tracer.wire import Api, Bill, Params, Reply, WireMessage
from tracer.wire.anthropic import changed_tools

S = TypeVar("S", bound=Step)

# Their fields are made here, from a `Reply`, whose own are checked.
_request, _turn, _call, _result = unchecked(Request), unchecked(Turn), unchecked(Call), unchecked(Result)

_USAGES_AT_ONCE = 100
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
        self._usages: list[Usage] = []
        """To be added up, which is cheaper for many at once. Unless somebody follows the run, it can wait."""
        self._capped = False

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
        history = self.history
        keep = history.shared(messages, verbatim=True)
        tail = messages[keep:]
        answer = history.offered[0].messages if history.offered and keep == len(history.messages) else None
        if answer is None or tail[: len(answer)] != answer or not self._follow(tail[len(answer) :]):
            self._replace(keep, tail)

    def extend(self, messages: list[WireMessage], after: Offered | None = None) -> None:
        """Take only what follows an answer, by default the last one."""
        offered = self.history.offered
        if (after is None or after in offered) and self._follow(messages):
            return
        if after is None and offered:
            after = offered[-1]
        if after is None:
            self._replace(len(self.history.messages), messages)
        else:
            self._replace(after.after, [*after.messages, *messages])

    def request(
        self, api: Api, params: Json, headers: dict[str, str] | None = None, sent: int | None = None
    ) -> Request:
        """Describe the request that the history now amounts to, for the next `turn` or `attempt`."""
        base = None if self.last is None else self.last.index
        history = self.history.take_delta()
        return _request(api=api.name, params=params, headers=headers or {}, base=base, history=history, sent=sent)

    def turn(
        self,
        api: Api,
        request: Request,
        reply: Reply,
        response: Response | None = None,
        *,
        said: list[WireMessage] | None = None,
        forced: bool = False,
        duration_ms: float | None = None,
        first_byte_ms: float | None = None,
        request_id: object = None,
        grouped_by: str | None = None,
    ) -> Turn:
        """Add an answer and its calls. `said` is `reply.messages`, if read already."""
        run, content = self.run, reply.content
        uses: list[Block] = []
        words: list[Block] = []
        for block in content:
            (uses if block.get("type") == "tool_use" else words).append(block)
        usage, priced_as = self._priced(api, reply)
        turn = _turn(
            tokens=estimate(words) if words else 0,
            request=request,
            model=reply.model,
            content=content,
            usage=usage,
            duration_ms=duration_ms,
            request_id=None if request_id is None else str(request_id),
            stop_reason=reply.stop_reason,
            response_id=reply.id,
            context_tokens=reply.context_tokens or usage.prompt_tokens,
            cleared_tokens=reply.cleared_tokens,
            priced_as=priced_as,
            forced=forced,
            call_count=len(uses),
            attempt_steps=self._attempts,
        )
        turn.first_byte_ms, turn.grouped_by = first_byte_ms, grouped_by  # a call with over 15 keywords is slow
        self._attempts = []
        self._count(usage)
        self._add_exchange(turn, response)
        run.turn_count = number = run.turn_count + 1
        run.call_count += len(uses)
        run.model = reply.model or run.model
        if self.now is not None:
            self.now += (duration_ms or 0) / 1000
        calls = []
        for block in uses:
            calls.append(call := self._call(block, number, len(uses)))
            self.open_calls[call.index] = call
        messages = said or list(map(api.read_message, reply.messages))
        self.history.offer(Offered(reply.id, messages, len(self.history.messages), turn.index, calls))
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
        if len(calls) == 1:
            return calls[0]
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
        self._add_up()
        self.run.status = self.status
        return self.run

    def _add(self, step: S, turn: int | None = None, duration_ms: float | None = None) -> S:
        run = self.run
        step.turn = run.turn_count + 1 if turn is None else turn
        if (at := step.at or self.now) is not None:
            step.at = at
            if (started := run.started_at) is None or at < started:
                run.started_at = at
            if (ended := at + duration_ms / 1000 if duration_ms else at) > (run.ended_at or 0):
                run.ended_at = ended
        self.steps.add(step)
        if self.on_step is not None:
            self.on_step(step)
        return step

    def _add_exchange(self, step: Exchanged, response: Response | None) -> None:
        step.setup_step = None if self.setup is None else self.setup.index
        self.last = step
        if response is not None:
            self._responses[len(self.steps)] = response
        self._add(step, None, step.duration_ms)

    def _priced(self, api: Api, reply: Reply) -> tuple[Usage, str | None]:
        usage = reply.usage
        if usage.input_tokens is None or usage.output_tokens is None or usage.cost_usd is not None:
            return usage, None
        cost, priced_as = price(reply.bills or [Bill.of(reply.model, usage)], api.provider, self.now)
        return usage.costing(cost), priced_as

    def _count(self, usage: Usage) -> None:
        self._usages.append(usage)
        if self.on_step is not None or len(self._usages) > _USAGES_AT_ONCE:
            self._add_up()

    def _add_up(self) -> None:
        if self._usages:
            self.run.usage = total = summed(self._usages)
            self._usages = [total]

    def _set_up(self, system: str | None, tools: list[Tool] | None, *, inline: bool) -> None:
        loaded = [tool.model_dump(exclude_none=True) for tool in tools or () if not getattr(tool, "defer_loading", 0)]
        tokens = estimate(system or "") + (estimate(json.dumps(loaded)) if loaded else 0)
        self.setup = Setup(system=system, tools=tools, inline=inline, tokens=tokens)
        self._add(self.setup)

    def _follow(self, messages: list[WireMessage]) -> bool:
        """Take what the client says after the one answer on offer, if any, unless it speaks for the model too."""
        for message in messages:
            if message.role == "assistant":
                return False
        if self.history.offered and not self.history.accept():
            return False
        for message in messages:
            blocks = message.blocks
            if len(blocks) == 1 and blocks[0].get("type") == "tool_result":
                self.history.append(message, [self._result(blocks[0], False, context=False).index])
            else:
                self.history.append(message, self._take(message, [None] * len(blocks), context=False))
        return True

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
                    carried[place] = self._call(block, None, len(uses), context=True).index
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

    def _call(self, block: Block, turn: int | None, parallel: int, *, context: bool = False) -> Call:
        call_id, name, arguments = str(block.get("id")), str(block.get("name") or ""), block.get("input", {})
        if toolset := block.get("toolset_name"):
            name = f"{toolset}.{name}" if name else str(toolset)
        call = _call(
            tokens=tokens_in(len(jsonio.encode(arguments))),
            context=context,
            id=call_id,
            name=name,
            arguments=arguments,
            setup_step=None if self.setup is None else self.setup.index,
            parallel=parallel,
        )
        self._calls.setdefault(call_id, []).append(call)
        return self._add(call, turn)

    def _result(self, block: Block, after_text: bool, *, context: bool) -> Result:
        call_id, status, flag = str(block.get("tool_use_id")), block.get("status"), block.get("is_error")
        content = given if isinstance(given := block.get("content"), str) else blocks_of(given)
        is_error = status == "failed" if status else (None if flag is None else bool(flag))
        call = self.find_call(call_id)
        if context and call is not None and not call.context:
            # Where ids are reused, a result from before the model's last words is not for the newest call.
            call = next((old for old in reversed(self._calls[call_id]) if old.result_step is not None), call)
        raised = call is not None and call.traceback is not None
        result = _result(
            tokens=estimate(content),
            # Many loops send a tool's error as an ordinary string, with `is_error: false`.
            failed=raised or is_error or looks_failed(text_of(content)),
            call=call_id,
            content=content,
            is_error=is_error,
            running=status == "running",
            after_text=after_text,
        )
        if call is None:
            return self._add(result, max(1, self.run.turn_count))
        # A second version of a final result is the client editing its history.
        edited = call.result_step is not None and not cast(Result, call.result).running
        index = call.index
        result.call_step, result.name, result.context = index, call.name, call.context or edited
        if not edited:
            call.result_step = len(self.steps)
            self.revised.add(index)
            if status != "running":
                self.open_calls.pop(index, None)
        return self._add(result, None if edited else call.turn)
