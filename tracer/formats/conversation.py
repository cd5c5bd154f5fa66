"""Conversation files: a list of messages, or an object with `messages` and maybe name, model, system and tools."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, takewhile
from typing import Any

from tracer.formats import json_text
from tracer.formats.dialogue import Dialogue, Family, run_id
from tracer.formats.source import Source, parsed
from tracer.model import Block, Call, Json, Message, Result, Run, Setup, Step, Tool, Turn, blocks_of, text_of
from tracer.record.secrets import Masker
from tracer.wire import ANTHROPIC, CHAT, RESPONSES, Api, Params, Reply, WireMessage

MANY = True
_ROLES = ("user", "assistant", "system", "developer", "tool", "function")
_CHAT_FIELDS = ("tool_calls", "function_call", "refusal", "reasoning_content")
_OPENAI_PARTS = frozenset({"image_url", "input_text", "input_image", "input_audio", "input_file"})
_NOT_ITEMS = ("human", "ai", "system", "tool", "constructor")  # LangChain's


def recognises(first: Any) -> bool:
    if isinstance(first, list):
        return any(_is_message(each) or _is_conversation(each) or _is_history(each) for each in first[:1])
    return _is_conversation(first) or _is_message(first)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def _is_history(value: Any) -> bool:
    return isinstance(value, list) and any(map(_is_message, value[:1]))


def _is_conversation(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("messages"), list)


def read(source: Source, documents: Iterable[Any]) -> Iterator[Family]:
    masker, seen = Masker(), Counter[str]()
    for conversation in _conversations(documents):
        digest = run_id(conversation)
        seen[digest] += 1
        yield partial(_build, conversation, run_id(digest, seen[digest]), source, masker)


def _conversations(documents: Iterable[Any]) -> Iterator[Any]:
    for loose, group in groupby(documents, _is_message):
        if loose:  # a message a line
            yield {"messages": list(group)}
            continue
        for document in group:
            several = isinstance(document, list) and not _is_history(document)
            for each in document if several else [document]:
                yield {"messages": each} if isinstance(each, list) else each


def _build(conversation: Any, identity: str, source: Source, masker: Masker) -> list[Run]:
    if not _is_conversation(conversation):
        raise ValueError("this is neither a list of messages nor an object with `messages`")
    raws = masker.json(conversation["messages"])
    params = masker.params({key: parsed(conversation[key]) for key in ("model", "tools") if conversation.get(key)})
    api = _api_of(raws, params.get("tools", []))
    given = masker.json(conversation.get("system") or conversation.get("instructions"))
    if given and api is not ANTHROPIC:
        raws, given = [{"role": "system", "content": given}, *raws], None
    messages = [api.read_message(raw) for raw in raws]
    opening = list(takewhile(lambda message: message.role == "system", messages))
    rest = messages[len(opening) :]
    system = text_of([*blocks_of(given), *(block for message in opening for block in message.blocks)]) or None
    name = masker.text(str(conversation.get("name") or source.stem))
    dialogue = Dialogue(Run(id=identity, name=name, source="conversation"), api)
    dialogue.params = {**params, "system": given} if given else params
    dialogue.builder.configure(Params(system=system, tools=_tools(api, params) or None))
    dialogue.builder.extend([message.silent for message in opening])
    if system is None and rest and any(block.get("type") == "tool_use" for block in rest[0].blocks):
        dialogue.unseen("The conversation starts with a tool call, so the file does not hold what the model was asked.")
    for answering, group in groupby(rest, lambda message: message.role == "assistant"):
        if not answering:
            dialogue.builder.extend(list(group))
            continue
        # In the Responses API one answer is several items.
        for answer in [list(group)] if api is RESPONSES else [[message] for message in group]:
            reply = _reply(api, answer)
            reply.model = reply.model or params.get("model")
            dialogue.answer(reply, said=answer if reply.messages == [each.raw for each in answer] else None)
    return [dialogue.builder.finish()]


def _reply(api: Api, answer: list[WireMessage]) -> Reply:
    raws = [message.raw for message in answer]
    if api is ANTHROPIC and "usage" in raws[0] and isinstance(raws[0].get("content"), list):
        return api.read_reply(raws[0])  # a whole response, appended as it came
    return Reply(content=[block for message in answer for block in message.blocks], messages=raws)


def _tools(api: Api, params: Json) -> list[Tool]:
    """Files mix one API's messages with another's tools."""
    tools = params.get("tools", [])
    own = CHAT if any("function" in tool or "parameters" in tool for tool in tools) else api
    return own.read_params({"tools": tools}).tools or []


def _api_of(messages: list[Any], tools: list[Any]) -> Api:
    """The API whose shape the messages have. Plain text has the shape of them all."""
    is_chat, is_responses, kinds = any("function" in tool for tool in tools), False, set[Any]()
    for number, message in enumerate(messages, 1):
        if isinstance(message, dict) and "role" not in message and message.get("type") not in (None, *_NOT_ITEMS):
            is_responses = True
            continue
        if not _is_message(message) or message["role"] not in _ROLES:
            raise ValueError(f"message {number} needs a `role` that is one of {', '.join(_ROLES)}")
        if "parts" in message and "content" not in message:
            raise ValueError(f"message {number} has `parts`, which is neither Anthropic's nor OpenAI's shape")
        is_chat |= message["role"] in _ROLES[3:] or any(message.get(field) for field in _CHAT_FIELDS)
        kinds.update(block.get("type") for block in blocks_of(message.get("content")))
    if is_responses or ("output_text" in kinds and not is_chat):
        return RESPONSES
    return CHAT if (is_chat or kinds & _OPENAI_PARTS) and "tool_use" not in kinds else ANTHROPIC


def write(runs: Iterable[Run], *, indent: bool = False) -> Iterator[bytes]:
    """An object a run, with every turn in Anthropic's shape, also those that a compaction removed."""
    for run in runs:
        yield json_text.document(_conversation(run), indent=2 if indent else None)


def _conversation(run: Run) -> Json:
    messages: list[Json] = []
    system: str | None = None
    tools: dict[str, Json] = {}
    for step in run.steps:
        if isinstance(step, Setup):
            system = system or step.system
            tools.update({tool.name: tool.model_dump(exclude_none=True) for tool in step.tools or ()})
        elif said := said_in(step):
            role, blocks = said
            if messages and messages[-1]["role"] == role and not isinstance(step, Turn):
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": list(blocks)})
    header = {"name": run.name, "model": run.model, "system": system, "tools": list(tools.values())}
    return {**{key: value for key, value in header.items() if value}, "messages": messages}


def said_in(step: Step) -> tuple[str, list[Block]] | None:
    """The role and the blocks that a step adds to the conversation."""
    if isinstance(step, Turn):
        return "assistant", step.content
    if isinstance(step, Message):
        return step.role, blocks_of(step.content)
    if isinstance(step, Call) and step.context:
        return "assistant", [{"type": "tool_use", "id": step.id, "name": step.name, "input": step.arguments}]
    if not isinstance(step, Result):
        return None
    if step.context and step.call_step is not None and vars(step.siblings[step.call_step])["result_step"] != step.index:
        return None  # the client's later edit of a result
    flag = {"status": "running"} if step.running else {} if step.is_error is None else {"is_error": step.is_error}
    return "user", [{"type": "tool_result", "tool_use_id": step.call, "content": step.content, **flag}]
