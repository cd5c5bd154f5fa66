"""OpenAI's Chat Completions API, and the many servers that imitate it."""

from dataclasses import replace
from itertools import takewhile

from tracer.model import Block, Json, text_of
from tracer.wire import openai, openai_chat_stream
from tracer.wire.api import Answer, Params, Reply, WireError, WireMessage

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}
_FINISH_REASONS = {ours: theirs for theirs, ours in _STOP_REASONS.items()}


class Chat(openai.OpenAI):
    name = "openai-chat"
    path = "/chat/completions"
    last_event = b"data: [DONE]\n"

    def read_params(self, params: Json) -> Params:
        return Params(
            model=params.get("model"),
            tools=openai.read_tools(params.get("tools") or params.get("functions")),
            stream=bool(params.get("stream")),
            forced=openai.is_forced(params.get("tool_choice") or params.get("function_call")),
        )

    def lift_system(self, params: Params, messages: list[WireMessage]) -> tuple[Params, list[WireMessage]]:
        opening = list(takewhile(lambda message: message.role == "system", messages))
        if not opening:
            return params, messages
        system = text_of([block for message in opening for block in message.blocks])
        return replace(params, system=system), [*(message.silent for message in opening), *messages[len(opening) :]]

    def read_message(self, message: Json) -> WireMessage:
        role = openai.read_role(message.get("role"))
        if role in ("tool", "function"):
            call_id = message.get("tool_call_id" if role == "tool" else "name")
            return WireMessage(message, "user", [openai.result_block(call_id, message.get("content"))])
        thought = message.get("reasoning_content") or message.get("reasoning")
        blocks: list[Block] = (
            [{"type": "thinking", "thinking": thought}] if thought and isinstance(thought, str) else []
        )
        for field in ("content", "refusal"):
            if (content := message.get(field)) is not None:
                blocks += openai.read_content(content)
        blocks += map(_read_call, message.get("tool_calls") or ())
        if function := message.get("function_call"):  # from before calls had ids: the result names the function
            blocks.append(_read_call({"id": function.get("name"), "function": function}))
        return WireMessage(message, role, blocks)

    def read_reply(self, document: Json) -> Reply:
        """The first choice is the answer. Each further one is a `choice` block, so its calls are not the turn's."""
        if not isinstance(document.get("choices"), list) or not document["choices"]:
            raise WireError("the answer has no choices")
        choices = sorted(document["choices"], key=lambda choice: choice.get("index") or 0)
        messages = [{**choice["message"], "role": "assistant"} for choice in choices]
        contents = [self.read_message(message).blocks for message in messages]
        others = [{"type": "choice", "index": place, "content": each} for place, each in enumerate(contents) if place]
        finish = choices[0].get("finish_reason")
        # A forced call finishes with "stop", and some servers give no reason at all.
        called = finish not in ("length", "content_filter") and any(b.get("type") == "tool_use" for b in contents[0])
        reported = document.get("usage") or (document.get("x_groq") or {}).get("usage")  # where Groq's streams put it
        usage = openai.read_usage(reported, "prompt", "completion")
        return Reply(
            content=contents[0] + others,
            messages=messages[:1],
            id=document.get("id"),
            model=document.get("model"),
            stop_reason="tool_use" if called else _STOP_REASONS.get(finish, finish),
            usage=usage,
            bills=[openai.bill_for(document, usage)] if document.get("model") else [],
        )

    def write_reply(self, reply: Reply) -> Json:
        contents = [reply.content, *(block["content"] for block in reply.content if block.get("type") == "choice")]
        choices = []
        for index, message in enumerate(map(_write_message, contents)):
            finish = _FINISH_REASONS.get(reply.stop_reason or "", "stop")
            finish = "tool_calls" if finish == "stop" and "tool_calls" in message else finish
            choices.append({"index": index, "message": message, "finish_reason": finish})
        return {
            "id": reply.id or "chatcmpl-0",
            "object": "chat.completion",
            "created": 0,
            "model": reply.model or "unknown",
            "choices": choices,
            "usage": openai.write_usage(reply.usage, "prompt", "completion"),
        }

    def read_stream(self, body: bytes) -> Answer:
        return openai_chat_stream.assemble(body)

    def write_stream(self, answer: Answer) -> bytes:
        return openai_chat_stream.write(answer)


def _read_call(call: Json) -> Block:
    custom = call.get("custom")
    function = custom or call.get("function") or {}
    arguments = {"input": custom.get("input")} if custom else openai.read_arguments(function.get("arguments"))
    return {"type": "tool_use", "id": call.get("id") or "", "name": function.get("name"), "input": arguments}


def _write_message(content: list[Block]) -> Json:
    message: Json = {"role": "assistant", "content": None}
    for block in content:
        kind = block.get("type")
        if kind == "tool_use":
            function = {"name": block.get("name"), "arguments": openai.write_arguments(block.get("input", {}))}
            message.setdefault("tool_calls", []).append(
                {"id": block.get("id"), "type": "function", "function": function}
            )
        elif kind in ("text", "thinking"):
            field = "content" if kind == "text" else "reasoning_content"
            message[field] = (message.get(field) or "") + str(block.get(kind) or "")
    return message


CHAT = Chat()
