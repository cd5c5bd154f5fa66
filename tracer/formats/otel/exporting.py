"""Runs as OTLP spans with the GenAI conventions: one trace for a run and its child runs."""

import math
import time
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from tracer.formats import json_text
from tracer.formats.conversation import said_in
from tracer.formats.otel.conventions import ONLY_NEWS, STOP_REASONS
from tracer.model import Attempt, Block, Call, Decision, Exchanged, Json, Run, Setup, Step, Turn, blocks_of, text_of
from tracer.text import storable
from tracer.wire import APIS

_INTERNAL, _CLIENT = 1, 3
_OK, _ERROR = 1, 2
_FINISH_REASONS = {ours: theirs for theirs, ours in STOP_REASONS.items()}
_TICK = 0.001


def json_line(runs: list[Run]) -> bytes:
    """OTLP's JSON encoding, as a collector's file exporter writes it and its file receiver reads it."""
    return json_text.document(request_of(list(spans_of(runs))), separators=(",", ":"))


def request_of(spans: list[Json]) -> Json:
    resource = {"attributes": _attributes({"service.name": "tracer"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "tracer"}, "spans": spans}]}]}


def spans_of(runs: list[Run]) -> Iterator[Json]:
    """Parents must come first."""
    written: dict[str | None, _RunSpans] = {}
    for run in runs:
        written[run.id] = _RunSpans(run, written.get(run.parent))
        yield from written[run.id].spans.values()


class _RunSpans:
    def __init__(self, run: Run, parent: "_RunSpans | None") -> None:
        self._run = run
        self.trace: str = parent.trace if parent else xxh3_128_hexdigest(run.id.encode())
        self.spans: dict[int | None, Json] = {}
        """By step; the run's own is under `None`."""
        self.calls: dict[str | None, Json] = {}
        above = parent and (parent.calls.get(run.parent_call) or parent.spans[None])
        # A span must have times, so a run without any is laid out from the moment of export, a millisecond a step.
        self._now = start = run.started_at or (int(above["startTimeUnixNano"]) / 1e9 if above else time.time())
        self._news: list[Json] = []
        self._setup: Setup | None = None
        self._times: list[float] = []
        root = self._span(None, f"invoke_agent {run.name}", start, start, self._run_attributes())
        root["parentSpanId"] = above["spanId"] if above else ""
        for step in run.steps:
            self._take(step)
        for finding in run.findings:
            if not finding.dismissed:
                self._event(finding.step, "finding", finding.model_dump(exclude={"evidence", "dismissed"}))
        root["endTimeUnixNano"] = str(max(int(span["endTimeUnixNano"]) for span in self.spans.values()))
        if run.status in ("complete", "failed"):
            root["status"] = {"code": _OK if run.status == "complete" else _ERROR}

    def _run_attributes(self) -> Json:
        """Usage is on the model spans alone, since back ends add up all spans."""
        run = self._run
        api = next((step.request.api for step in run.steps if isinstance(step, Exchanged)), None)
        return {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.name,
            "gen_ai.provider.name": api and APIS[api].provider,
            "tracer.status": run.status,
            "tracer.times_known": run.started_at is not None,
            "tracer.faults": sum(finding.is_fault for finding in run.findings),
            **{f"tracer.tag.{name}": value for name, value in run.tags.items()},
        }

    def _take(self, step: Step) -> None:
        self._now = step.at or self._now + _TICK
        self._times.append(self._now)
        if isinstance(step, Setup):
            self._setup = step
        elif isinstance(step, Exchanged):
            self._model(step)
        elif isinstance(step, Call) and not step.context:
            self._tool(step)
        elif isinstance(step, Decision):
            fields = step.model_dump(include={"verdict", "rule", "reason", "call", "by"})
            self._event(step.index, "decision", fields)
        elif said := said_in(step):
            role = "tool" if step.kind == "result" else said[0]
            self._news.append({"role": role, "parts": [_part(block) for block in said[1]]})

    def _model(self, step: Exchanged) -> None:
        usage, setup, model = step.usage, self._setup, step.request.params.get("model") or step.model
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": APIS[step.request.api].provider,
            "gen_ai.request.model": model,
            **{f"gen_ai.request.{name}": step.request.params.get(name) for name in ("max_tokens", "temperature")},
            "gen_ai.response.model": step.model,
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.cost": usage.cost_usd,
            "gen_ai.input.messages": _json(self._news),
            ONLY_NEWS: True,
            "tracer.turn": step.turn,
        }
        if setup is not None:
            tools = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.input_schema,
                }
                for tool in setup.tools or ()
            ]
            attributes["gen_ai.system_instructions"] = _json([_part(block) for block in blocks_of(setup.system)])
            attributes["gen_ai.tool.definitions"] = _json(tools)
        if isinstance(step, Turn):
            reason = step.stop_reason or ("tool_use" if step.call_count else "end_turn")
            reason = _FINISH_REASONS.get(reason, reason)
            answer = {"role": "assistant", "parts": [_part(block) for block in step.content], "finish_reason": reason}
            attributes["gen_ai.output.messages"] = _json([answer])
            attributes["gen_ai.response.finish_reasons"] = [reason]
            attributes["gen_ai.response.id"] = step.response_id
        elif isinstance(step, Attempt):
            attributes |= {"error.type": step.error_type or step.failure, "http.response.status_code": step.status}
        end = self._now + (step.duration_ms or 0) / 1000
        span = self._span(step.index, f"chat {model or ''}".strip(), self._now, end, attributes)
        span.update(kind=_CLIENT, status={"code": _ERROR, "message": step.summary()} if step.failed else {"code": _OK})
        self._news, self._setup = [], None

    def _tool(self, call: Call) -> None:
        result, tool = call.result, call.tool
        failed = call.failed or (result is not None and result.failed)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": tool and tool.description,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": json_text.dumps(call.arguments, ensure_ascii=False),
            "gen_ai.tool.call.result": result and result.text,
            "error.type": "tool_error" if failed else None,
            "tracer.turn": call.turn,
        }
        end = (result and result.at) or self._now
        start = self._now if call.duration_ms is None else max(self._now, end - call.duration_ms / 1000)
        end = end if call.duration_ms is None else start + call.duration_ms / 1000
        span = self.calls[call.id] = self._span(call.index, f"execute_tool {call.name}", start, end, attributes)
        if failed:
            span["status"] = {"code": _ERROR, "message": result.summary() if result else "the tool raised"}
        elif result is not None:
            span["status"] = {"code": _OK}

    def _span(self, step: int | None, name: str, start: float, end: float, attributes: Json) -> Json:
        span = self.spans[step] = {
            "traceId": self.trace,
            "spanId": xxh3_64_hexdigest(f"{self._run.id} {step}".encode()),
            "parentSpanId": self.spans[None]["spanId"] if self.spans else "",
            "name": storable(name),
            "kind": _INTERNAL,
            "startTimeUnixNano": _nanoseconds(start),
            "endTimeUnixNano": _nanoseconds(max(start, end)),
            "attributes": _attributes({**attributes, "gen_ai.conversation.id": self._run.id, "tracer.step": step}),
            "events": [],
        }
        return span

    def _event(self, index: int, name: str, fields: Json) -> None:
        """On the span of the step or of its call, else on the run's."""
        call_step = vars(self._run.steps[index]).get("call_step") if self._times else None
        span = self.spans.get(index) or self.spans.get(call_step) or self.spans[None]
        attributes = _attributes({f"tracer.{name}.{key}": value for key, value in fields.items()})
        at = _nanoseconds(self._times[index] if self._times else self._now)
        span["events"].append({"timeUnixNano": at, "name": f"tracer.{name}", "attributes": attributes})


def _nanoseconds(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1000)


def _json(values: list[Any]) -> str | None:
    return json_text.dumps(values, ensure_ascii=False) if values else None


def _part(block: Block) -> Json:
    kind = block.get("type")
    if kind == "tool_use":
        return {"type": "tool_call", "id": block.get("id"), "name": block.get("name"), "arguments": block.get("input")}
    if kind == "tool_result":
        response = text_of(blocks_of(block.get("content")))
        return {"type": "tool_call_response", "id": block.get("tool_use_id"), "response": response}
    if kind in ("thinking", "redacted_thinking"):
        return {"type": "reasoning", "content": block.get("thinking") or ""}
    return {"type": "text", "content": text_of([block])}


def _attributes(fields: Json) -> list[Json]:
    return [{"key": storable(name), "value": _value(value)} for name, value in fields.items() if value is not None]


def _value(value: Any) -> Json:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and abs(value) < 2**63:
        return {"intValue": str(value)}
    if isinstance(value, float) and math.isfinite(value):
        return {"doubleValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": [_value(each) for each in value]}}
    return {"stringValue": storable(str(value))}
