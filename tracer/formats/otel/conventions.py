"""What a span's attributes mean, in the GenAI conventions old and new, OpenInference, and their common dialects."""

from typing import Any, Literal

from tracer.formats.dialogue import tool_of, usage_of
from tracer.formats.nesting import parsed
from tracer.formats.otel.messages import from_flat, indexed, normal, use
from tracer.formats.otel.spans import Span, first
from tracer.model import Json, Tool, Usage

Kind = Literal["model", "tool", "agent", "other"]

ONLY_NEWS = "tracer.input.only_new"
"""Our own exports give each message once, not the whole history at every turn."""
INFERRED = "tracer.inferred"
"""On a span that is not in the file, but stands for a model call that must have happened."""
SYSTEM_PROMPT = ("gen_ai.system_instructions", "system_prompt")
WITHHELD = ("<elided>", "__REDACTED__")
"""What instrumentations log in place of content that they are told to leave out."""
STOP_REASONS = {"stop": "end_turn", "tool_call": "tool_use", "length": "max_tokens", "content_filter": "refusal"}

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat", "completion", "text_completion", "generate_content", "call_llm"), "model"),
    **dict.fromkeys(("tool", "execute_tool", "ai.toolcall"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
}
_KIND_NAMES = ("openinference.span.kind", "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
_ADK = "gcp.vertex.agent"
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_USAGE = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.details.cache_read_tokens", "gen_ai.usage.input_tokens.cached", "ai.usage.cachedInputTokens"),
        "llm.token_count.prompt_details.cache_read",
    ),
    (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_write_input_tokens"),
        *("gen_ai.usage.details.cache_write_tokens", "llm.token_count.prompt_details.cache_write"),
    ),
    ("gen_ai.usage.cost", "llm.cost.total", "operation.cost"),
)
_CLAUDE_CODE_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")


def kind_of(span: Span) -> Kind:
    attributes = span.attributes
    said = [str(attributes[name]).lower() for name in (*_KIND_NAMES, "ai.operationId") if attributes.get(name)]
    if kind := next((_KINDS[each] for each in said if each in _KINDS), None):
        return kind
    if any(not each.endswith(("dogenerate", "dostream", "unknown", "internal", "client")) for each in said):
        return "other"
    if first(attributes, "gen_ai.tool.name", "gen_ai.tool.call.id") is not None:
        return "tool"
    is_model = first(attributes, "gen_ai.request.model", "gen_ai.response.model") and "embed" not in span.name.lower()
    signs = (*_USAGE[1], "gen_ai.response.id", "gen_ai.completion.0.role", "gen_ai.output.messages")
    return "model" if is_model and (span.error or first(attributes, *signs) is not None) else "other"


def agent_name(span: Span) -> str:
    named = first(span.attributes, "gen_ai.agent.name", "agent.name", "traceloop.entity.name", "graph.node.id")
    return str(named or span.name.removeprefix("invoke_agent "))


def model_of(span: Span) -> Any:
    return first(span.attributes, "gen_ai.response.model", "llm.model_name", "gen_ai.request.model")


def usage(span: Span) -> Usage:
    prompt, output, read, written, cost = (first(span.attributes, *names) for names in _USAGE)
    if prompt is None and all(name in span.attributes for name in _CLAUDE_CODE_USAGE):
        uncached, output, read, written = (int(span.attributes[name]) for name in _CLAUDE_CODE_USAGE)
        prompt = uncached + read + written
    costs = [span.attributes.get(f"gen_ai.usage.{side}_cost") for side in ("input", "output")]
    if cost is None and None not in costs:
        cost = sum(map(float, costs))  # type: ignore[arg-type]
    return usage_of(prompt, output, read, written, cost)


def shared_out(agent: Span, turns: int) -> list[Json]:
    """An agent's attributes, for its turns: the first has its task, and the last its answer and all of its usage."""
    given = agent.attributes
    used = {names[0]: figure for names in _USAGE if (figure := first(given, *names)) is not None}
    shares = [{INFERRED: True, "gen_ai.request.model": model_of(agent), **dict.fromkeys(used, 0)} for _ in range(turns)]
    shares[0]["gen_ai.input.messages"] = first(given, "gen_ai.input.messages", "input.value")
    shares[-1] |= {**used, "gen_ai.output.messages": first(given, "gen_ai.output.messages", "output.value")}
    return shares


def stop_reason(span: Span) -> str | None:
    names = ("gen_ai.completion.0.finish_reason", "gen_ai.response.finish_reasons", "llm.finish_reason")
    reason = parsed(first(span.attributes, *names))
    reason = next(iter(reason), None) if isinstance(reason, list) else reason
    said = str(reason or "").lower().replace("-", "_").replace("tool_calls", "tool_call")
    return STOP_REASONS.get(said, said or None)


def tools(span: Span) -> list[Tool]:
    attributes = span.attributes
    listed = parsed(first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"))
    definitions = [
        *(listed if isinstance(listed, list) else ()),
        *(each.get("json_schema") for each in indexed(attributes, "llm.tools", "tool.")),
    ] or [
        {**each, "parameters": parsed(first(each, "parameters", "input_schema"))}
        for each in indexed(attributes, "llm.request.functions")
    ]
    found = [each for each in map(parsed, definitions) if isinstance(each, dict)]
    # Gemini lists its functions within one tool.
    return [tool_of(each) for tool in found for each in tool.get("function_declarations") or [tool]]


def inputs(span: Span) -> list[Json]:
    """The system prompt is among them, as messages."""
    attributes = _with_events(span)
    request = _object(attributes.get(f"{_ADK}.llm_request"))
    parameters = {**_object(request.get("config")), **_object(attributes.get("llm.invocation_parameters"))}
    instructions = first(attributes, *SYSTEM_PROMPT) or first(
        parameters, "system", "instructions", "system_instruction"
    )
    messages = (
        _listed(first(attributes, "gen_ai.input.messages", "ai.prompt.messages"))
        or [from_flat(each) for each in indexed(attributes, "llm.input_messages", "message.")]
        or _listed(attributes.get("gen_ai.prompt"))
        or [from_flat(each) for each in indexed(attributes, "gen_ai.prompt")]
        or [{"role": _EVENT_ROLES[name], **fields} for name, fields in _events(span) if name in _EVENT_ROLES]
        or request.get("contents")
        or []
    )
    found = [normal(message, "user") for message in messages]
    if instructions and found and found[0]["role"] != "system":
        found.insert(0, normal({"parts": instructions}, "system"))
    return found


def output(span: Span) -> list[Json] | None:
    """The blocks of the answer, or `None` if the span does not hold it."""
    attributes = _with_events(span)
    flat = [from_flat(each) for each in indexed(attributes, "llm.output_messages", "message.")]
    # The conventions list choices, of which the first counts. OpenInference also lists the items of one answer.
    messages = (
        _listed(attributes.get("gen_ai.output.messages"))[:1]
        or flat
        or _listed(attributes.get("gen_ai.completion"))[:1]
        or [from_flat(each) for each in indexed(attributes, "gen_ai.completion")]
        or [fields for name, fields in _events(span) if name == "gen_ai.choice"][:1]
        or _dialect_output(attributes)
    )
    return [block for message in messages for block in normal(message, "assistant")["content"]] if messages else None


def _dialect_output(attributes: Json) -> list[Json]:
    """Google's ADK, Vercel's AI SDK and any-agent."""
    if content := _object(attributes.get(f"{_ADK}.llm_response")).get("content"):
        return [content]
    said, calls = first(attributes, "ai.response.text", "gen_ai.output"), attributes.get("ai.response.toolCalls")
    if isinstance(listed := parsed(said), list) and listed and all("tool.name" in _object(each) for each in listed):
        said, calls = None, listed
    return [{"content": said, "tool_calls": calls}] if said or calls else []


def tool_use(span: Span) -> Json:
    """A tool's span as a call, whose `input` is `None` if the span does not hold it."""
    attributes = span.attributes
    name = first(attributes, "gen_ai.tool.name", "tool.name", "tool_name", "ai.toolCall.name", "traceloop.entity.name")
    call_id = first(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
    arguments = first(
        attributes,
        *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", f"{_ADK}.tool_call_args"),
        *("ai.toolCall.args", "input.value", "traceloop.entity.input"),
    )
    call = use({"id": call_id, "name": name or span.name.removeprefix("execute_tool "), "input": arguments})
    if not isinstance(call["input"], dict):
        call["input"] = {"input": call["input"]}
    return {**call, "input": None} if arguments in (None, *WITHHELD) else call


def tool_output(span: Span) -> Any:
    said = first(
        span.attributes,
        *("gen_ai.tool.call.result", "gen_ai.output", "tool_response", f"{_ADK}.tool_response"),
        *("ai.toolCall.result", "output.value", "traceloop.entity.output"),
    )
    chosen = next((fields.get("message") for name, fields in span.events if name == "gen_ai.choice"), None)
    return next((each for each in (said, parsed(chosen), span.error) if each not in (None, *WITHHELD)), None)


def _object(value: Any) -> Json:
    return found if isinstance(found := parsed(value), dict) else {}


def _listed(value: Any) -> list[Any]:
    value = parsed(value)
    if isinstance(value, dict):  # a whole request or response, or the trunk of flattened attributes
        return list(first(value, "messages", "choices") or ([value] if "role" in value else ()))
    return value if isinstance(value, list) else [value] if value else []


def _events(span: Span) -> list[tuple[str, Json]]:
    """Logfire keeps a span's events in an attribute. Those without their content would hide it where it does stand."""
    kept = [_object(each) for each in _listed(span.attributes.get("events"))]
    events = span.events + [(str(each.get("event.name")), each) for each in kept]
    return [(name, fields) for name, fields in events if fields.get("content") not in WITHHELD]


def _with_events(span: Span) -> Json:
    """Content can stand in an event instead of on the span."""
    attributes = span.attributes
    for name, fields in span.events:
        if name.startswith(("gen_ai.client.", "gen_ai.content.")):
            attributes = {**fields, **attributes}
    return attributes
