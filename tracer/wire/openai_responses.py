"""OpenAI's Responses API. Each item of its input or output counts as one message."""

from tracer.model import Block, Json, Response, text_of
from tracer.wire import openai, openai_responses_stream
from tracer.wire.api import Answer, Params, Reply, WireError, WireMessage

_BOOKKEEPING = ("type", "id", "call_id", "status", "name", "namespace", "caller", "created_by")
_FINDINGS = ("output", "outputs", "results", "error")


class Responses(openai.OpenAI):
    name = "openai-responses"
    path = "/responses"
    last_event = b"event: response.completed\n"
    history_field = "input"

    def split_request(self, body: Json) -> tuple[Json, list[Json]]:
        """Input that is not a list of items leaves an empty value of its type behind, to be rebuilt as it was."""
        given = body.get("input")
        if not given:
            return dict(body), []
        if isinstance(given, str):
            return {**body, "input": ""}, [{"role": "user", "content": given}]
        return super().split_request(body)

    def join_request(self, params: Json, messages: list[Json]) -> Json:
        if params.get("input") == "" and len(messages) == 1:
            return {**params, "input": messages[0]["content"]}
        return super().join_request(params, messages) if messages else dict(params)

    def whole_request(self, params: Json, first: Json, messages: list[Json]) -> Json:
        held = ("previous_response_id", "conversation")
        return {**{key: value for key, value in params.items() if key not in held}, "input": messages}

    def read_params(self, params: Json) -> Params:
        conversation = params.get("conversation")
        conversation = conversation.get("id") if isinstance(conversation, dict) else conversation
        return Params(
            model=params.get("model"),
            system=text_of(openai.read_content(params.get("instructions"))) or None,
            # A stored prompt brings tools of its own.
            tools=None if params.get("prompt") else openai.read_tools(params.get("tools")),
            stream=bool(params.get("stream")),
            forced=openai.is_forced(params.get("tool_choice")),
            previous_id=params.get("previous_response_id"),
            conversation=conversation,
            server_held=bool(params.get("previous_response_id") or conversation),
        )

    def reference(self, message: Json) -> str | None:
        return message.get("id") if message.get("type") in ("item_reference", None) and "role" not in message else None

    def read_message(self, message: Json) -> WireMessage:
        kind = str(message.get("type") or ("message" if "role" in message else "item_reference"))
        if kind == "message":
            role = openai.read_role(message.get("role"))
            return WireMessage(message, role, openai.read_content(message.get("content")))
        if kind == "additional_tools":
            added = [tool.model_dump(exclude_none=True) for tool in openai.read_tools(message.get("tools"))]
            return WireMessage(message, "system", [{"type": "tool_addition", "tool": {"definition": t}} for t in added])
        if (call_id := _answered_call(message)) is not None:
            result = openai.result_block(call_id, message.get("output", message.get("tools")))
            return WireMessage(message, "user", [{**result, "is_error": True} if _failed(message) else result])
        from_client = kind in ("mcp_approval_response", "compaction_trigger", "configuration_update")
        return WireMessage(message, "user" if from_client else "assistant", _read_output(message, kind))

    def read_reply(self, document: Json) -> Reply:
        items = document.get("output")
        if not isinstance(items, list):
            raise WireError("the answer has no list of output items")
        content = [block for item in items for block in self.read_message(item).blocks]
        # A call that the same answer also answers, as a hosted shell's is, ran on the server.
        served = {block["tool_use_id"] for block in content if block.get("type") == "tool_result"}
        for place, block in enumerate(content):
            if block.get("type") in ("tool_use", "tool_result") and block.get("id", block.get("tool_use_id")) in served:
                content[place] = {**block, "type": f"server_{block['type']}"}
        usage = openai.read_usage(document.get("usage"), "input", "output")
        bill = openai.bill_for(document, usage)
        if searches := sum(
            b.get("name") == "web_search" and b["input"].get("type") == "search" for b in _served(content)
        ):
            bill.units["web_searches"] = searches
        return Reply(
            content=content,
            messages=items,
            id=document.get("id"),
            model=document.get("model"),
            stop_reason=_stop_reason(document, content),
            usage=usage,
            bills=[bill] if bill.model else [],
        )

    def write_reply(self, reply: Reply) -> Json:
        response_id = reply.id or "resp_0"
        items = (_write_item(block, f"{response_id}_{place}") for place, block in enumerate(reply.content))
        reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop_reason or "")
        return {
            "id": response_id,
            "object": "response",
            "created_at": 0,
            "model": reply.model or "unknown",
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [item for item in items if item is not None],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": openai.write_usage(reply.usage, "input", "output"),
        }

    def read_response(self, response: Response) -> Answer:
        answer = super().read_response(response)
        if answer.failure is None and (answer.document or {}).get("status") in ("queued", "in_progress", "cancelled"):
            answer.failure = "cut_short"
        return answer

    def read_stream(self, body: bytes) -> Answer:
        return openai_responses_stream.assemble(body)

    def write_stream(self, answer: Answer) -> bytes:
        return openai_responses_stream.write(answer)


def _served(content: list[Block]) -> list[Block]:
    return [block for block in content if block.get("type") == "server_tool_use" and isinstance(block["input"], dict)]


def _failed(item: Json) -> bool:
    return item.get("status") == "failed"


def _answered_call(item: Json) -> str | None:
    if item.get("type") == "local_shell_call_output":
        return str(item.get("call_id") or item.get("id"))
    is_output = str(item.get("type")).endswith("_output") and item.get("execution") != "server"
    return str(item["call_id"] or "") if is_output and "call_id" in item else None


def _read_output(item: Json, kind: str) -> list[Block]:
    if kind == "reasoning":
        parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
        return [{"type": "thinking", "thinking": "\n".join(str(p.get("text")) for p in parts), "id": item.get("id")}]
    if not kind.endswith("_call"):
        return [item]
    fields = {key: value for key, value in item.items() if key not in _BOOKKEEPING and value is not None}
    found = {key: fields.pop(key) for key in _FINDINGS if key in fields}
    if "arguments" in fields:
        arguments = openai.read_arguments(fields["arguments"])
    else:
        arguments = fields.get("action") or fields.get("operation") or fields
    use = {"name": item.get("name") or kind.removesuffix("_call"), "input": arguments}
    if item.get("namespace"):
        use["toolset_name"] = item["namespace"]
    if kind == "function_call" or (item.get("call_id") and item.get("execution") != "server"):
        return [{"type": "tool_use", "id": item.get("call_id") or "", **use}]
    result = [{"type": "server_tool_result", "tool_use_id": item.get("id"), "content": found}] if found else []
    if kind == "image_generation_call" and (image := fields.pop("result", None)):
        result = [{"type": "image", "source": {"type": "base64", "data": image}}]
    return [{"type": "server_tool_use", "id": item.get("id"), **use}, *result]


def _stop_reason(document: Json, content: list[Block]) -> str | None:
    status = document.get("status") or "completed"
    if status == "incomplete":
        reason = (document.get("incomplete_details") or {}).get("reason") or ""
        return {"content_filter": "refusal", "steered": "pause_turn"}.get(reason, "max_tokens")
    if status != "completed":
        return None
    return "tool_use" if any(block.get("type") == "tool_use" for block in content) else "end_turn"


def _write_item(block: Block, item_id: str) -> Json | None:
    kind = block.get("type")
    if kind == "text":
        part: Json = {"type": "output_text", "text": block.get("text"), "annotations": []}
        return {
            "type": "message",
            "id": f"msg_{item_id}",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
    if kind == "thinking":
        summary = [{"type": "summary_text", "text": block["thinking"]}] if block.get("thinking") else []
        return {"type": "reasoning", "id": block.get("id") or f"rs_{item_id}", "summary": summary}
    if kind != "tool_use":
        return None
    return {
        "type": "function_call",
        "id": f"fc_{item_id}",
        "call_id": block.get("id"),
        "name": block.get("name"),
        "arguments": openai.write_arguments(block.get("input", {})),
        "status": "completed",
        **({"namespace": block["toolset_name"]} if block.get("toolset_name") else {}),
    }


RESPONSES = Responses()
