"""Sorting a Claude Code transcript's rows into conversations.

One answer is split over several rows, with results in between; a resumed session repeats rows; and older versions
keep sub-agents in the same file.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

import msgspec

from tracer import jsonio
from tracer.formats.dialogue import moment
from tracer.formats.source import Source
from tracer.model import Block, Json, blocks_of, text_of
from tracer.record.secrets import Masker
from tracer.text import one_line
from tracer.wire import ANTHROPIC, Params

MAIN = ""
_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}  # the best last
_DENIED = ("The user doesn't want to proceed with this tool use", "Permission to use ", "Claude requested permissions")
_NEVER_SHOWN = ("prompt_snapshot", "hook_cancelled", "command_permissions")
_STATUS = re.compile(r"API Error: (\d{3})\b")


class _Outcome(TypedDict, total=False):
    agentId: Any


_USED = (
    *("type", "subtype", "uuid", "parentUuid", "logicalParentUuid", "timestamp", "sessionId", "session_id", "cwd"),
    *("gitBranch", "isSidechain", "agentId", "parent_tool_use_id", "message", "requestId", "isMeta", "attachment"),
    *("isCompactSummary", "isApiErrorMessage", "apiErrorStatus", "error", "leafUuid", *_TITLES.values()),
    *("rendered", "id", "shape", "shapeHash", "requestRef", "permissionDecision"),
)
# Fields that are not named are skipped unparsed; `toolUseResult` alone is often half of a file.
_FIELDS = {**dict.fromkeys(_USED, Any), "toolUseResult": _Outcome | list[Any] | str | None}
_decode_used = msgspec.json.Decoder(TypedDict("Row", _FIELDS, total=False)).decode  # type: ignore[operator]


def _decode(line: bytes) -> Any:
    try:
        return _decode_used(line)
    except (msgspec.DecodeError, UnicodeError):
        return jsonio.decode(line)


def is_row(first: Any) -> bool:
    if isinstance(first, list):
        return any(map(is_row, first[:1]))
    if not isinstance(first, dict) or "type" not in first:
        return False
    return any(key in first for key in ("sessionId", "parentUuid", "leafUuid", "isSnapshotUpdate")) or (
        "session_id" in first and first["type"] in ("system", "assistant", "user")
    )


@dataclass(slots=True)
class Entry:
    """One thing that happened: a row, or all the rows of one answer."""

    kind: Literal["user", "system", "assistant", "summary", "turn", "attempt"]
    content: list[Block]
    line: int = 0
    number: int = 0
    """Of its first row."""
    started: float | None = None
    ended: float | None = None
    follows: int = 0
    """The number of the answer that it comes after."""
    has_results: bool = False
    injected: bool = False
    request_id: str | None = None
    fields: Json = field(default_factory=dict)
    setup: Params | None = None
    denied: bool = False


@dataclass
class Chain:
    """The conversation of the main agent or of one sub-agent."""

    entries: deque[Entry] = field(default_factory=deque)
    facts: dict[str, str] = field(default_factory=dict)
    prompt: str = ""
    has_answer: bool = False
    turns: dict[str, Entry] = field(default_factory=dict)
    called_at: dict[str, float | None] = field(default_factory=dict)


class Caller(NamedTuple):
    chain: str
    call: str
    description: str


class Transcript:
    def __init__(self, source: Source) -> None:
        self.session: str | None = None
        self.chains: dict[str, Chain] = {}
        self.callers: dict[str, Caller] = {}
        """The calls that start sub-agents, by their id, their prompt and the agent's id."""
        self._titles: dict[str, str] = {}
        self._summaries: dict[str, str] = {}
        self._places: dict[str, tuple[str, int]] = {}
        """Each row's chain, and the number of the answer that it belongs to or comes after."""
        self._setups: dict[str, Params] = {}
        """Newer versions log each request's system prompt and tools. By their hash and by the request's id."""
        self._masker = Masker()
        self._rows = 0
        for document in source.documents(_decode):
            for row in document if isinstance(document, list) else (document,):
                self._rows += 1
                try:
                    self._take(row, source)
                except (TypeError, AttributeError, LookupError):
                    source.damaged[source.line] = "a row of a transcript"
        self.session = self._masker.json(self.session)
        own = [text for leaf, text in self._summaries.items() if leaf in self._places]  # others are of other sessions
        titles = [*own, *(self._titles[kind] for kind in _TITLES if kind in self._titles)]
        self.title = self._masker.text(titles[-1]) if titles else None
        self._places.clear()
        for chain in self.chains.values():
            chain.turns.clear()

    def _take(self, row: Json, source: Source) -> None:
        kind, uuid = row.get("type"), row.get("uuid")
        if kind == "summary":
            self._summaries[str(row.get("leafUuid"))] = str(row.get("summary"))
        elif kind in _TITLES:
            self._titles[kind] = str(row.get(_TITLES[kind]))
        elif kind == "api-request-shape":
            shape = self._masker.params(row["shape"])
            self._setups[row["shapeHash"]] = ANTHROPIC.read_params(shape)
        elif kind == "api-request" and row.get("shapeHash") in self._setups:
            self._setups[row["id"]] = self._setups[row["shapeHash"]]
        elif (uuid is not None or kind in ("user", "assistant")) and uuid not in self._places:
            if kind not in ("user", "assistant", "system") and "message" in row:
                source.warn(f"messages in rows of the unknown type {one_line(str(kind), 40)!r} were left out")
            self._place(row, source.line)

    def _place(self, row: Json, line: int) -> None:
        kind, uuid = row.get("type"), row.get("uuid")
        key, follows = self._places.get(row.get("parentUuid") or row.get("logicalParentUuid") or "", (MAIN, 0))
        if row.get("isSidechain"):
            key = str(row.get("agentId") or key or uuid)
        else:
            key = str(row.get("parent_tool_use_id") or MAIN)
        if (chain := self.chains.get(key)) is None:
            chain = self.chains[key] = Chain()
        if not chain.facts:
            chain.facts = self._masker.json({name: str(row[name]) for name in ("cwd", "gitBranch") if row.get(name)})
        # The last one: a resumed session's file can open with rows of the session that it came from.
        if (session := row.get("sessionId") or row.get("session_id")) and (key == MAIN or MAIN not in self.chains):
            self.session = str(session)
        at = moment(row.get("timestamp"))
        if kind == "assistant" and row["message"].get("model") != "<synthetic>":
            follows = self._answer(row, key, line, at).number
        elif entry := self._entry(row, chain):
            entry.line, entry.started, entry.follows = line, at, follows
            chain.entries.append(entry)
            chain.has_answer |= entry.kind == "attempt"
        if uuid is not None:
            self._places[uuid] = key, follows

    def _answer(self, row: Json, key: str, line: int, at: float | None) -> Entry:
        chain, (message, request_id) = self.chains[key], self._masker.json([row["message"], row.get("requestId", "")])
        blocks = blocks_of(message.pop("content"))
        identity = message.get("id") or f"row {self._rows}"
        if (entry := chain.turns.get(identity)) is None:
            entry = chain.turns[identity] = Entry("turn", [], line, self._rows, at, request_id=request_id or None)
            entry.setup = self._setups.get(row.get("requestRef") or "")
            chain.entries.append(entry)
            chain.has_answer = True
        entry.ended = at
        for block in blocks:
            if block in entry.content:
                continue
            if block.get("type") == "tool_use":
                chain.called_at[block["id"]] = at
                self._note_caller(block, key)
            entry.content.append(block)
        # Every row repeats the usage, and the last has the final figures.
        entry.fields = {**message, "stop_reason": message.get("stop_reason") or entry.fields.get("stop_reason")}
        return entry

    def _note_caller(self, call: Block, key: str) -> None:
        arguments = call.get("input")
        if isinstance(arguments, dict) and isinstance(prompt := arguments.get("prompt"), str):
            caller = Caller(key, str(call["id"]), str(arguments.get("description") or ""))
            self.callers[caller.call] = self.callers[prompt] = caller

    def _entry(self, row: Json, chain: Chain) -> Entry | None:
        kind = row.get("type")
        if kind == "user":
            return self._user(row, chain)
        if kind == "assistant":
            content = self._masker.json(blocks_of(row["message"].get("content")))
            if not row.get("isApiErrorMessage"):  # such as the words of an answer that the user interrupted
                return Entry("assistant", content)
            status = _STATUS.search(text := text_of(content))
            return _attempt(row.get("apiErrorStatus") or (status and int(status[1])), text)
        if kind == "attachment":
            return self._attachment(row)
        if row.get("subtype") == "api_error":
            error = row["error"] if isinstance(row.get("error"), dict) else {}
            words = ": ".join(_strings(error.get("error") or error.get("cause") or error.get("message")))
            return _attempt(error.get("status"), self._masker.text(words))
        return None

    def _user(self, row: Json, chain: Chain) -> Entry:
        content = self._masker.json(blocks_of(row["message"].get("content")))
        results = [block for block in content if block.get("type") == "tool_result"]
        if not results:
            chain.prompt = chain.prompt or text_of(content)
        elif caller := self.callers.get(results[0].get("tool_use_id", "")):
            outcome = row.get("toolUseResult")
            if isinstance(outcome, dict) and outcome.get("agentId"):
                self.callers.setdefault(outcome["agentId"], caller)
        kind: Literal["summary", "user"] = "summary" if row.get("isCompactSummary") else "user"
        entry = Entry(kind, content, has_results=bool(results), injected=bool(row.get("isMeta")))
        if len(results) == 1 and results[0].get("is_error"):
            refused = (row.get("permissionDecision") or {}).get("decision") == "reject"
            entry.denied = refused or text_of(blocks_of(results[0].get("content"))).startswith(_DENIED)
        return entry

    def _attachment(self, row: Json) -> Entry | None:
        """Newer versions log the words that the model saw, and older ones only the data behind them."""
        attachment = row["attachment"]
        kind = attachment.get("type")
        if kind == "queued_command":
            return Entry("user", self._masker.json(blocks_of(attachment.get("prompt"))), injected=True)
        if row.get("rendered"):
            blocks = [block for each in row["rendered"] for block in blocks_of(each.get("content"))]
            return Entry("system", self._masker.json(blocks))
        if kind in _NEVER_SHOWN:
            return None
        text = "\n".join(dict.fromkeys(_strings(attachment)))
        return Entry("system", blocks_of(self._masker.text(f"[{kind}]\n{text}"))) if text else None


def _attempt(status: Any, error: str) -> Entry:
    fields = {"failure": "http_error", "status": status} if status in range(100, 600) else {"failure": "unreachable"}
    return Entry("attempt", [], fields={**fields, "error": error})


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, dict):
        yield from _strings([each for key, each in value.items() if key not in ("type", "base64")])
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)
