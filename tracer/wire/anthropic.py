"""Anthropic's Messages API."""

from typing import Any

from tracer.model import Block, Json, Tool, Usage, blocks_of, text_of
from tracer.model.usage import summed
from tracer.wire import anthropic_stream
from tracer.wire.api import Answer, Api, Bill, Params, Reply, WireError, WireMessage

# Claude Code opens its system prompt with this line, and varies it from prompt to prompt.
_BILLING_LINE = "x-anthropic-billing-header:"


class Anthropic(Api):
    name = "anthropic"
    provider = "anthropic"
    path = "/v1/messages"
    last_event = b"event: message_stop\n"

    def whole_request(self, params: Json, first: Json, messages: list[Json]) -> Json:
        setup: Json = {key: first[key] for key in ("system", "tools") if key in first}
        return self.join_request({**setup, **params, "thread": {"type": "create"}}, messages)

    def read_params(self, params: Json) -> Params:
        thread = params.get("thread") or {}
        continues = thread.get("type") == "continue"
        system = [b for b in blocks_of(params.get("system")) if not text_of([b]).startswith(_BILLING_LINE)]
        return Params(
            model=params.get("model"),
            system=text_of(system) or None,
            tools=[read_tool(tool) for tool in params.get("tools") or ()],
            stream=bool(params.get("stream")),
            forced=(params.get("tool_choice") or {}).get("type") in ("tool", "any"),
            previous_id=thread.get("previous_message_id")
            or (params.get("diagnostics") or {}).get("previous_message_id"),
            server_held=continues,
            inherits_setup=continues,
        )

    def read_message(self, message: Json) -> WireMessage:
        return WireMessage(message, str(message.get("role")), blocks_of(message.get("content")))

    def read_reply(self, document: Json) -> Reply:
        if not isinstance(content := document.get("content"), list):
            raise WireError("the answer has no list of content blocks")
        content, model, reported = blocks_of(content), document.get("model"), document.get("usage") or {}
        reply = Reply(
            content, [{"role": "assistant", "content": content}], document.get("id"), model, document.get("stop_reason")
        )
        # With iterations, the top level leaves out compaction, so the entries are what was paid for.
        usages = []
        for entry in reported.get("iterations") or (reported,):
            usages.append(usage := _usage(entry))
            reply.bills.append(_bill(entry, usage, model, reported.get("speed")))
            if entry.get("type") in (None, "message", "fallback_message"):
                reply.context_tokens = usage.prompt_tokens
        reply.usage = summed(usages)
        if (used := reported.get("server_tool_use")) and (searches := _count(used, "web_search_requests")):
            reply.bills[-1].units["web_searches"] = searches
        if managed := document.get("context_management"):
            for edit in managed.get("applied_edits") or ():
                reply.cleared_tokens += _count(edit, "cleared_input_tokens")
        return reply

    def write_reply(self, reply: Reply) -> Json:
        usage, called = reply.usage, any(block.get("type") == "tool_use" for block in reply.content)
        return {
            "id": reply.id or "msg_0",
            "type": "message",
            "role": "assistant",
            "model": reply.model or "unknown",
            "content": [block for block in reply.content if block.get("type") != "choice"],
            "stop_reason": reply.stop_reason or ("tool_use" if called else "end_turn"),
            "stop_sequence": None,
            # Clients add these two up, so on the wire an unknown count has to be a number.
            "usage": {
                "input_tokens": usage.input_tokens or 0,
                "output_tokens": usage.output_tokens or 0,
                "cache_read_input_tokens": usage.cache_read_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
            },
        }

    def write_error(self, error_type: str, message: str) -> Json:
        return {"type": "error", "error": {"type": error_type, "message": message}}

    def read_stream(self, body: bytes) -> Answer:
        return anthropic_stream.assemble(body)

    def write_stream(self, answer: Answer) -> bytes:
        return anthropic_stream.write(answer)


def read_tool(definition: Json) -> Tool:
    fields = {key: value for key, value in definition.items() if key != "cache_control"}
    # A toolset has no name of its own.
    return Tool(**{**fields, "name": definition.get("name") or definition.get("type") or "?"})


def changed_tools(tools: list[Tool] | None, blocks: list[Block]) -> list[Tool] | None:
    """The tools on offer after a message, or `None` if it adds and removes none."""
    changes = [block for block in blocks if block.get("type") in ("tool_addition", "tool_removal")]
    if not changes or tools is None:
        return None
    by_name = {tool.name: tool for tool in tools}
    for change in changes:
        subject = change.get("tool") or {}
        if change["type"] == "tool_removal":
            by_name.pop(subject.get("name", ""), None)
        elif "definition" in subject:
            added = read_tool(subject["definition"])
            by_name[added.name] = added
        elif name := subject.get("name"):
            by_name.setdefault(name, Tool(name=name))
    return list(by_name.values())


def _usage(reported: Json) -> Usage:
    return Usage(
        input_tokens=reported.get("input_tokens"),
        output_tokens=reported.get("output_tokens"),
        cache_read_tokens=reported.get("cache_read_input_tokens"),
        cache_write_tokens=reported.get("cache_creation_input_tokens"),
    )


def _count(reported: Json, name: str) -> int:
    """A figure that `Usage` has no field for, taken as it takes its own."""
    if not (value := reported.get(name)):
        return 0
    try:
        return Usage(input_tokens=value).input_tokens or 0
    except ValueError:
        raise WireError(f"`{name}` is not a count") from None


def _bill(reported: Json, usage: Usage, model: Any, speed: Any) -> Bill:
    bill = Bill.of(reported.get("model") or model, usage)
    if speed == "fast":
        bill.variant = {"speed": speed}
    if (written := reported.get("cache_creation")) and (long_lived := _count(written, "ephemeral_1h_input_tokens")):
        bill.units["cache_write_1h_tokens"] = long_lived
    return bill


ANTHROPIC = Anthropic()
