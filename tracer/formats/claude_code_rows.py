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
from typing import Any, Literal

from tracer import jsonio
from tracer.formats.claude_code_entries import MAIN, Caller, Chain, Entry, Portion, caller_of
from tracer.formats.claude_code_fields import SPEAKERS, Row, decode
from tracer.formats.dialogue import elapsed_ms, moment
from tracer.formats.source import Source
from tracer.model import blocks_of, text_of
from tracer.record.secrets import Masker
from tracer.text import one_line
from tracer.wire import ANTHROPIC, Params

_START = MAIN, 0
_OPEN_ANSWERS = 50
"""Rows join an answer until this many others have begun. After that, new content under its id is a new answer."""
_ROWS_AT_ONCE = 150
_TITLES = {"summary": "summary", "ai-title": "ai_title", "custom-title": "custom_title"}  # the best last
_DENIED = ("The user doesn't want to proceed with this tool use", "Permission to use ", "Claude requested permissions")
_NEVER_SHOWN = ("prompt_snapshot", "hook_cancelled", "command_permissions")
_STATUS = re.compile(r"API Error: (\d{3})\b")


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
        for document in source.documents(decode):
            for row in document if type(document) is list else (document,):
                self._rows += 1
                try:
                    self._take(row if type(row) is Row else Row.of(row))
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
                if (row := Row.of(jsonio.decode(line))).is_main and row.session:
                    return row.session
        return None

    def _is_long(self) -> bool:
        return MAIN in self._chains and len(self._chains[MAIN].answers) > 2 * _OPEN_ANSWERS

    def _portion(self, key: str, chain: Chain, session: Any, *, is_last: bool) -> Portion:
        own = [text for leaf, text in self._summaries.items() if leaf in self._places]  # others are of other sessions
        titles = [None, *own, *(self._titles[kind] for kind in _TITLES if kind in self._titles)]
        session, title = self._masker.json([str(session) if session else None, titles[-1]])
        return Portion(key, chain, session, title, caller_of(key, chain, self.callers), MAIN in self._chains, is_last)

    def _take(self, row: Row) -> None:
        kind, uuid = row.type, row.uuid
        if kind in SPEAKERS:
            if row.session_id != self._main_session or row.printed_session_id:
                self._main_session = (row.is_main and row.session) or self._main_session
            if uuid not in self._places:
                self._place(row)
        elif kind == "summary":
            self._summaries[str(row.leaf_uuid)] = str(row.summary)
        elif kind in _TITLES:
            self._titles[kind] = str(getattr(row, _TITLES[kind]))
        elif kind == "api-request-shape":
            self._setups[_named(row.shape_hash)] = ANTHROPIC.read_params(self._masker.params(row.shape))
        elif kind == "api-request" and row.shape_hash in self._setups:
            self._setups[_named(row.id)] = self._setups[row.shape_hash]
        elif uuid is not None and uuid not in self._places:
            if kind != "system" and row.message is not None:
                self._source.warn(f"messages in rows of the unknown type {one_line(str(kind), 40)!r} were left out")
            self._place(row)

    def _place(self, row: Row) -> None:
        key, follows = self._places.get(row.parent_uuid or row.logical_parent_uuid or "", _START)
        key = str(row.agent_id or key or row.uuid) if row.is_sidechain else str(row.parent_tool_use_id or MAIN)
        if (growing := self._chains.get(key)) is None:
            growing = self._chains[key] = _Growing()
        if not (chain := growing.chain).facts:
            facts = {"cwd": row.cwd, "gitBranch": row.git_branch}
            chain.facts = self._masker.json({name: str(fact) for name, fact in facts.items() if fact})
        if self._main_session is None:
            self._any_session = row.session or self._any_session
        at = moment(row.timestamp)
        if row.type == "assistant" and row.message.get("model") != "<synthetic>":
            follows = self._answer(row, growing, key, at)
        elif entry := self._user(row, growing, at) if row.type == "user" else self._other(row):
            entry.started, entry.follows = at, follows
            growing.add(entry, self._source)
            if entry.kind == "attempt":
                chain.has_answer = True
        if row.uuid is not None:
            self._places[row.uuid] = key, follows

    def _answer(self, row: Row, growing: _Growing, key: str, at: float | None) -> int:
        """Returns the answer's number."""
        message, request_id = self._masker.json([row.message, row.request_id])
        blocks = blocks_of(message["content"])
        identity = message.get("id") or f"row {self._rows}"
        entry = growing.answers.get(identity)
        if entry is not None and entry.number < growing.open_answers[0].number:
            if not (blocks := [block for block in blocks if block not in entry.content]):
                return entry.number
            entry = None
        if entry is None:
            entry = Entry("turn", [], number=self._rows, started=at, request_id=request_id or None)
            entry.setup = self._setups.get(row.request_ref or "")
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
                if type(arguments := block.get("input")) is dict and type(prompt := arguments.get("prompt")) is str:
                    caller = Caller(key, str(block["id"]), str(arguments.get("description") or ""))
                    self.callers[caller.call] = self.callers[prompt] = caller
            content.append(block)
        # Every row repeats the usage, and the last has the final figures.
        entry.fields, entry.ended = message, at
        return entry.number

    def _other(self, row: Row) -> Entry | None:
        kind = row.type
        if kind == "assistant":
            content = self._masker.json(blocks_of(row.message.get("content")))
            if not row.is_api_error_message:  # such as the words of an answer that the user interrupted
                return Entry("assistant", content)
            status = _STATUS.search(text := text_of(content))
            return _attempt(row.api_error_status or (status and int(status[1])), text)
        if kind == "attachment":
            return self._attachment(row)
        if row.subtype == "api_error":
            error = row.error if isinstance(row.error, dict) else {}
            words = ": ".join(_strings(error.get("error") or error.get("cause") or error.get("message")))
            return _attempt(error.get("status"), self._masker.text(words))
        return None

    def _user(self, row: Row, growing: _Growing, at: float | None) -> Entry:
        content = self._masker.json(blocks_of(row.message.get("content")))
        timed = [
            (block, elapsed_ms(growing.called_at.get(str(block.get("tool_use_id"))), at))
            for block in content
            if block.get("type") == "tool_result"
        ]
        kind: Literal["summary", "user"] = "summary" if row.is_compact_summary else "user"
        entry = Entry(kind, content, results=timed, injected=bool(row.is_meta))
        if not timed:
            growing.chain.prompt = growing.chain.prompt or text_of(content)
            return entry
        result, outcome = timed[0][0], row.tool_use_result
        caller = self.callers.get(result.get("tool_use_id", ""))
        if caller and isinstance(outcome, dict) and outcome.get("agentId"):
            self.callers.setdefault(outcome["agentId"], caller)
        if result.get("is_error") and len(timed) == 1:
            refused = (row.permission_decision or {}).get("decision") == "reject"
            entry.denied = refused or text_of(blocks_of(result.get("content"))).startswith(_DENIED)
        return entry

    def _attachment(self, row: Row) -> Entry | None:
        """Newer versions log the words that the model saw, and older ones only the data behind them."""
        attachment = row.attachment
        kind = attachment.get("type")
        if kind == "queued_command":
            return Entry("user", self._masker.json(blocks_of(attachment.get("prompt"))), injected=True)
        if row.rendered:
            blocks = [block for each in row.rendered for block in blocks_of(each.get("content"))]
            return Entry("system", self._masker.json(blocks))
        if kind in _NEVER_SHOWN:
            return None
        text = "\n".join(dict.fromkeys(_strings(attachment)))
        return Entry("system", blocks_of(self._masker.text(f"[{kind}]\n{text}"))) if text else None


def _named(key: Any) -> Any:
    if key is None:
        raise LookupError
    return key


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
