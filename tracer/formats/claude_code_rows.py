"""Sorting a Claude Code transcript's rows into conversations.

One answer is split over several rows, with results in between; a resumed session repeats rows; and older versions
keep sub-agents in the same file.
"""

import contextlib
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypedDict

import msgspec

from tracer import jsonio
from tracer.formats.claude_code_entries import MAIN, Caller, Chain, Entry, Portion, caller_of
from tracer.formats.dialogue import elapsed_ms, moment
from tracer.formats.source import Source
from tracer.model import Block, Json, blocks_of, text_of
from tracer.record.secrets import Masker
from tracer.text import one_line
from tracer.wire import ANTHROPIC, Params

_START = MAIN, 0
_SPEAKERS = ("assistant", "user")
_OPEN_ANSWERS = 50
"""Rows join an answer until this many others have begun. After that, new content under its id is a new answer."""
_ROWS_AT_ONCE = 500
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


@dataclass
class _Growing:
    """A chain, with what its next rows need."""

    chain: Chain = field(default_factory=Chain)
    answers: dict[str, Entry] = field(default_factory=dict)
    """By the message's id."""
    open_answers: deque[Entry] = field(default_factory=lambda: deque(maxlen=_OPEN_ANSWERS))
    called_at: dict[str, float | None] = field(default_factory=dict)

    def add(self, entry: Entry, source: Source) -> None:
        entry.line, entry.fraction = source.line, source.fraction
        self.chain.entries.append(entry)

    def take_settled(self) -> Chain:
        """The entries that no later row can change."""
        entries, settled = self.chain.entries, deque[Entry]()
        while entries[0] is not self.open_answers[0]:
            settled.append(entries.popleft())
        return replace(self.chain, entries=settled)


class Transcript:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._any_session: Any = None
        self._main_session: Any = None
        """The last one that the rows name: a resumed session's file can open with rows of the one it came from."""
        self._chains: dict[str, _Growing] = {}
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

    def portions(self) -> Iterator[Portion]:
        """One for each chain. A long main chain comes in several, so that work on it can start while it is read."""
        source, session = self._source, None
        for document in source.documents(_decode):
            for row in document if isinstance(document, list) else (document,):
                self._rows += 1
                try:
                    self._take(row)
                except (TypeError, AttributeError, LookupError):
                    source.damaged[source.line] = "a row of a transcript"
                if not self._rows % _ROWS_AT_ONCE and self._is_long() and (session := self.final_session):
                    yield self._portion(MAIN, self._chains[MAIN].take_settled(), session, is_last=False)
        for key, growing in self._chains.items():
            yield self._portion(key, growing.chain, session or self._main_session or self._any_session, is_last=True)

    @cached_property
    def final_session(self) -> Any:
        """What `_main_session` will come to, if the end of the file tells. The run's id depends on it."""
        for line in reversed(self._source.last_lines()):
            with contextlib.suppress(ValueError, RecursionError, AttributeError):
                if session := _main_session_in(_decode(line)):
                    return session
        return None

    def _is_long(self) -> bool:
        return MAIN in self._chains and len(self._chains[MAIN].answers) > 2 * _OPEN_ANSWERS

    def _portion(self, key: str, chain: Chain, session: Any, *, is_last: bool) -> Portion:
        own = [text for leaf, text in self._summaries.items() if leaf in self._places]  # others are of other sessions
        titles = [None, *own, *(self._titles[kind] for kind in _TITLES if kind in self._titles)]
        session, title = self._masker.json([str(session) if session else None, titles[-1]])
        return Portion(key, chain, session, title, caller_of(key, chain, self.callers), MAIN in self._chains, is_last)

    def _take(self, row: Json) -> None:
        kind, uuid = row.get("type"), row.get("uuid")
        if kind in _SPEAKERS:
            self._main_session = _main_session_in(row) or self._main_session
            if uuid not in self._places:
                self._place(row, kind, uuid)
        elif kind == "summary":
            self._summaries[str(row.get("leafUuid"))] = str(row.get("summary"))
        elif kind in _TITLES:
            self._titles[kind] = str(row.get(_TITLES[kind]))
        elif kind == "api-request-shape":
            shape = self._masker.params(row["shape"])
            self._setups[row["shapeHash"]] = ANTHROPIC.read_params(shape)
        elif kind == "api-request" and row.get("shapeHash") in self._setups:
            self._setups[row["id"]] = self._setups[row["shapeHash"]]
        elif uuid is not None and uuid not in self._places:
            if kind != "system" and "message" in row:
                self._source.warn(f"messages in rows of the unknown type {one_line(str(kind), 40)!r} were left out")
            self._place(row, kind, uuid)

    def _place(self, row: Json, kind: Any, uuid: Any) -> None:
        key, follows = self._places.get(row.get("parentUuid") or row.get("logicalParentUuid") or "", _START)
        if row.get("isSidechain"):
            key = str(row.get("agentId") or key or uuid)
        else:
            key = str(row.get("parent_tool_use_id") or MAIN)
        if (growing := self._chains.get(key)) is None:
            growing = self._chains[key] = _Growing()
        if not (chain := growing.chain).facts:
            chain.facts = self._masker.json({name: str(row[name]) for name in ("cwd", "gitBranch") if row.get(name)})
        if self._main_session is None:
            self._any_session = _session_in(row) or self._any_session
        at = moment(row.get("timestamp"))
        if kind == "assistant" and row["message"].get("model") != "<synthetic>":
            follows = self._answer(row, growing, key, at)
        elif entry := self._user(row, growing, at) if kind == "user" else self._other(row):
            entry.started, entry.follows = at, follows
            growing.add(entry, self._source)
            if entry.kind == "attempt":
                chain.has_answer = True
        if uuid is not None:
            self._places[uuid] = key, follows

    def _answer(self, row: Json, growing: _Growing, key: str, at: float | None) -> int:
        """Returns the answer's number."""
        message, request_id = self._masker.json([row["message"], row.get("requestId", "")])
        blocks = blocks_of(message["content"])
        identity = message.get("id") or f"row {self._rows}"
        entry = growing.answers.get(identity)
        if entry is not None and entry.number < growing.open_answers[0].number:
            if not (blocks := [block for block in blocks if block not in entry.content]):
                return entry.number
            entry = None
        if entry is None:
            entry = Entry("turn", [], number=self._rows, started=at, request_id=request_id or None)
            entry.setup = self._setups.get(row.get("requestRef") or "")
            growing.add(entry, self._source)
            growing.open_answers.append(entry)
            growing.answers[identity], growing.chain.has_answer = entry, True
        elif entry.fields and not message.get("stop_reason"):
            message["stop_reason"] = entry.fields.get("stop_reason")
        content = message["content"] = entry.content
        for block in blocks:
            if block in content:
                continue
            if block.get("type") == "tool_use":
                growing.called_at[block["id"]] = at
                self._note_caller(block, key)
            content.append(block)
        # Every row repeats the usage, and the last has the final figures.
        entry.fields, entry.ended = message, at
        return entry.number

    def _note_caller(self, call: Block, key: str) -> None:
        arguments = call.get("input")
        if isinstance(arguments, dict) and isinstance(prompt := arguments.get("prompt"), str):
            caller = Caller(key, str(call["id"]), str(arguments.get("description") or ""))
            self.callers[caller.call] = self.callers[prompt] = caller

    def _other(self, row: Json) -> Entry | None:
        kind = row.get("type")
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

    def _user(self, row: Json, growing: _Growing, at: float | None) -> Entry:
        content = self._masker.json(blocks_of(row["message"].get("content")))
        results = [block for block in content if block.get("type") == "tool_result"]
        if not results:
            growing.chain.prompt = growing.chain.prompt or text_of(content)
        elif caller := self.callers.get(results[0].get("tool_use_id", "")):
            outcome = row.get("toolUseResult")
            if isinstance(outcome, dict) and outcome.get("agentId"):
                self.callers.setdefault(outcome["agentId"], caller)
        kind: Literal["summary", "user"] = "summary" if row.get("isCompactSummary") else "user"
        timed = [(each, elapsed_ms(growing.called_at.get(str(each.get("tool_use_id"))), at)) for each in results]
        entry = Entry(kind, content, results=tuple(timed), injected=bool(row.get("isMeta")))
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


def _session_in(row: Json) -> Any:
    return row.get("sessionId") or row.get("session_id")


def _main_session_in(row: Json) -> Any:
    is_main = row.get("type") in _SPEAKERS and not (row.get("isSidechain") or row.get("parent_tool_use_id"))
    return _session_in(row) if is_main else None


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
