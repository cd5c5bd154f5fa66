"""Conversation files: a list of messages, or an object with `messages` and maybe name, model, system and tools."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from tracer.model import Json, Run
from tracer.record.builder import RunBuilder
from tracer.record.secrets import Masker
from tracer.wire import ANTHROPIC, Reply, WireError, WireMessage


def read(documents: Iterable[Any], path: Path) -> Iterator[Run]:
    masker = Masker()
    for number, document in enumerate(documents, 1):
        conversation = {"messages": document} if isinstance(document, list) else document
        if not isinstance(conversation, dict) or not isinstance(conversation.get("messages"), list):
            raise WireError(f"document {number} is neither a list of messages nor an object with `messages`")
        yield _build(masker.json(conversation), path.name.partition(".")[0])


def _build(conversation: Json, default_name: str) -> Run:
    api = ANTHROPIC
    run_id = xxh3_64_hexdigest(json.dumps(conversation, sort_keys=True).encode())[:12]
    builder = RunBuilder(Run(id=run_id, name=conversation.get("name") or default_name, source="conversation"))
    fields = {key: conversation[key] for key in ("model", "system", "tools") if conversation.get(key)}
    params = api.read_params(fields)
    params.tools = params.tools or None
    builder.configure(params)
    pending: list[WireMessage] = []
    for raw in conversation["messages"]:
        message = api.read_message(raw)
        if message.role != "assistant":
            pending.append(message)
            continue
        builder.extend(pending)
        pending = []
        reply = Reply(content=message.blocks, messages=[raw], model=params.model)
        builder.turn(api, builder.request(api, fields), reply)
    if pending:
        builder.extend(pending)
    return builder.finish()
