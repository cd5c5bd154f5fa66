"""Conversation files: a list of messages, or an object with `messages` and maybe name, model, system and tools."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, takewhile
from typing import Any

from tracer.formats import json_text
from tracer.formats.dialogue import Dialogue, Family, run_id
from tracer.formats.nesting import parsed
from tracer.formats.source import Source
from tracer.model import Block, Call, Json, Message, Result, Run, Setup, Step, Tool, Turn, blocks_of, text_of
from tracer.record import logprobs
from tracer.record.secrets import Masker
from tracer.wire import ANTHROPIC, CHAT, RESPONSES, Api, Params, Reply, WireMessage

MANY = True
_PIECE = 128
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
        digest = _digest(conversation)
        seen[digest] += 1
        yield partial(_build, conversation, run_id(digest, seen[digest]), source, masker)


def _digest(conversation: Any) -> str:
    """A piece at a time, so that a long one is never copied whole."""
    if not _is_conversation(conversation):
        return ""
    messages = conversation["messages"]
    pieces = [run_id(messages[start : start + _PIECE]) for start in range(0, len(messages), _PIECE)]
    return run_id({**conversation, "messages": pieces})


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
    raws = logprobs.masked(conversation["messages"], masker)
    params = masker.params({key: parsed(conversation[key]) for key in ("model", "tools") if conversation.get(key)})
    api = _api_of(raws, params.get("tools", []))
    given = masker.json(conversation.get("system") or conversation.get("instructions"))
    if given and api is not ANTHROPIC:
        raws, given = [{"role": "system", "content": given}, *raws], None
    opening = list(takewhile(lambda message: message.role == "system", map(api.read_message, raws)))
    rest = raws[len(opening) :]
    system = text_of([*blocks_of(given), *(block for message in opening for block in message.blocks)]) or None
    name = masker.text(str(conversation.get("name") or source.stem))
    dialogue = Dialogue(Run(id=identity, name=name, source="conversation"), api)
    dialogue.params = {**params, "system": given} if given else params
    dialogue.builder.configure(Params(system=system, tools=_tools(api, params) or None))
    dialogue.builder.extend([message.silent for message in opening])
    if system is None and rest and any(block.get("type") == "tool_use" for block in api.read_message(rest[0]).blocks):
        dialogue.unseen("The conversation starts with a tool call, so the file does not hold what the model was asked.")
    _play(rest, dialogue, source)
    return [source.finish(dialogue.builder)]


def _play(raws: list[Json], dialogue: Dialogue, source: Source) -> None:
    api, run = dialogue.api, dialogue.run
    for answering, group in groupby(map(api.read_message, raws), lambda message: message.role == "assistant"):
        if not answering:
            dialogue.builder.extend(list(group))
            continue
        # In the Responses API one answer is several items.
        for said in [group] if api is RESPONSES else zip(group):
            _answer(dialogue, list(said))
            source.turn_built(run, len(run.messages) / len(raws))


def _answer(dialogue: Dialogue, said: list[WireMessage]) -> None:
    first, model = said[0].raw, dialogue.params.get("model")
    if dialogue.api is ANTHROPIC and "usage" in first and isinstance(first.get("content"), list):
        # A whole response, appended as it came.
        dialogue.answer(ANTHROPIC.read_reply({**first, "model": first.get("model") or model}))
    else:
        content = said[0].blocks if len(said) == 1 else [block for message in said for block in message.blocks]
        dialogue.answer(Reply(content, model=model), said=said)


def _tools(api: Api, params: Json) -> list[Tool]:
    """Files mix one API's messages with another's tools."""
    tools = params.get("tools", [])
    own = CHAT if any("function" in tool or "parameters" in tool for tool in tools) else api
    return own.read_params({"tools": tools}).tools or []


def _api_of(messages: list[Any], tools: list[Any]) -> Api:
    """The API whose shape the messages have. Plain text has the shape of them all."""
    is_chat, is_responses, kinds = any("function" in tool for tool in tools), False, set[Any]()
    for number, message in enumerate(messages, 1):
        role = message.get("role") if isinstance(message, dict) else None
        if role not in _ROLES:
            if not isinstance(message, dict) or "role" in message or message.get("type") in (None, *_NOT_ITEMS):
                raise ValueError(f"message {number} needs a `role` that is one of {', '.join(_ROLES)}")
            is_responses = True
            continue
        if "parts" in message and "content" not in message:
            raise ValueError(f"message {number} has `parts`, which is neither Anthropic's nor OpenAI's shape")
        is_chat = is_chat or role in _ROLES[3:] or any(map(message.get, _CHAT_FIELDS))
        if isinstance(content := message.get("content"), list):
            kinds.update([block.get("type") for block in blocks_of(content)])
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
