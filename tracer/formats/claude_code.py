"""Claude Code's transcripts, and what it prints with `--output-format stream-json`: from their rows to runs."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tracer.formats.claude_code_entries import MAIN, Chain, Entry, Portion, caller_of
from tracer.formats.claude_code_fields import is_row
from tracer.formats.claude_code_rows import Transcript
from tracer.formats.dialogue import Dialogue, Family, elapsed_ms, run_id
from tracer.formats.source import Source
from tracer.model import Decision, Json, Run, blocks_of, text_of
from tracer.text import one_line
from tracer.wire import ANTHROPIC, Params, WireMessage

MANY = False
recognises = is_row

_SIDE_AGENTS = ("acompact-", "aprompt_suggestion-")
_COMMAND = re.compile(r"<command-name>(.*?)</command-name>")
_FACTS = {"cwd": "Working directory", "gitBranch": "Git branch"}
_UNSEEN = "The transcript leaves out the system prompt, the tool definitions and CLAUDE.md, all of which the model saw."


def projects_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "projects"


def read(source: Source, _documents: Iterable[Any]) -> Iterator[Family]:
    """Reads the file afresh, so as to skip the bulky fields that the model never saw."""
    yield partial(_build, source)


def _build(source: Source) -> list[Run]:
    transcript, runs, begun, opening = Transcript(source), [], dict[str, _Replaying](), ""
    portions = transcript.portions()
    for portion in source.ahead(portions) if source.can_read_ahead() and transcript.final_session else portions:
        key, chain = portion.key, portion.chain
        if not chain.has_answer:
            continue
        replaying = begun.pop(key, None) or _Replaying(_header(portion, source), chain, source)
        if key == MAIN:
            opening = opening or _opening_words(chain)
            replaying.run.name = portion.title or opening or source.stem
        replaying.play(chain.entries)
        if portion.is_last:
            runs.append(replaying.finish())
        else:
            begun[key] = replaying
    return runs


def _header(portion: Portion, source: Source) -> Run:
    key, chain, session = portion.key, portion.chain, portion.session or source.stem
    main_id = run_id("claude-code", session)
    tags = {"session": session, **({"project": chain.facts["cwd"]} if "cwd" in chain.facts else {})}
    if key == MAIN:
        return Run(id=main_id, name=source.stem, source="claude-code", tags=tags)
    caller = portion.caller if portion.has_main else caller_of(key, chain, _callers_beside(source.path, session))
    return Run(
        id=run_id("claude-code", session, key),
        name=(caller and caller.description) or _opening_words(chain) or "sub-agent",
        source="claude-code",
        tags=tags,
        parent=run_id("claude-code", session, caller.chain) if caller and caller.chain != MAIN else main_id,
        parent_call=caller and caller.call,
        side=key.startswith(_SIDE_AGENTS) or chain.prompt == "Warmup",
    )


def _callers_beside(path: Path, session: str) -> dict[str, Any]:
    """A sub-agent's file lies beside its session's, or under `<session>/subagents/`."""
    for folder in path.absolute().parents[:5]:
        if os.path.isfile(parent := folder / f"{Path(session).name}.jsonl"):
            return _callers(parent, parent.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=4)
def _callers(path: Path, _changed: int) -> dict[str, Any]:
    try:
        transcript = Transcript(Source(path))
        deque(transcript.portions(), maxlen=0)
        return transcript.callers
    except (OSError, ValueError, TypeError, AttributeError, LookupError):
        return {}  # importing that file says what is wrong with it


def _opening_words(chain: Chain) -> str:
    """The first prompt, or the first command that went to the model rather than printing something itself."""
    command = ""
    for entry in chain.entries:
        if entry.kind == "turn" and command:
            break
        if entry.kind == "user" and not entry.injected:
            text = text_of([block for block in entry.content if block.get("type") == "text"]).strip()
            if text and not text.startswith("<"):
                return one_line(text, 60)
            command = found[1] if (found := _COMMAND.search(text[:1000])) else ""
    return one_line(command, 60)


class _Replaying:
    """Plays one chain's entries into a run."""

    def __init__(self, run: Run, chain: Chain, source: Source) -> None:
        self.run, self._facts, self._source = run, chain.facts, source
        self._dialogue = Dialogue(run)
        self._builder = self._dialogue.builder
        self._waiting: list[Entry] = []
        self._answers: dict[int, tuple[int, WireMessage]] = {}
        """For each turn's entry: where its message stands in the history."""
        self._last_answer: Entry | None = None
        self._setup: Params | None = None
        self._builder.now = chain.entries[0].started
        self._set_up(next((entry.setup for entry in chain.entries if entry.kind == "turn"), None))

    def finish(self) -> Run:
        self._hear_waiting()
        return self._source.finish(self._builder)

    def play(self, entries: deque[Entry]) -> None:
        source = self._source
        while entries:
            entry = entries.popleft()
            source.line, kind = entry.line, entry.kind
            if kind in ("user", "system") and (entry.results or not self._rewinds(entry)):
                self._waiting.append(entry)
                continue
            self._hear_waiting()
            if kind == "turn":
                self._turn(entry)
            else:
                self._take(entry)

    def _set_up(self, setup: Params | None) -> None:
        """Without the system prompt, the working directory and the branch are what is known to have been in it."""
        self._setup = setup
        if setup is not None:
            self._dialogue.set_up(None, setup.system, setup.tools)
            return
        facts = self._facts
        known = "\n".join(f"{label}: {facts[key]}" for key, label in _FACTS.items() if key in facts)
        self._dialogue.set_up(None, known, None)
        self._dialogue.unseen(_UNSEEN, prompt_only=True)

    def _take(self, entry: Entry) -> None:
        dialogue, builder = self._dialogue, self._builder
        self._advance(entry)
        if entry.kind == "attempt":
            dialogue.fail(**entry.fields or {})
        elif entry.kind == "assistant":
            dialogue.hear(_message("assistant", entry))
        elif entry.kind == "summary":
            dialogue.start_over(_message("user", entry))
            self._answers.clear()
        else:
            place, _ = self._answers[entry.follows]
            history = builder.history.messages
            stop = place + 1
            while stop < len(history) and any(block.get("type") == "tool_result" for block in history[stop].blocks):
                stop += 1
            builder.sync([*history[:stop], ANTHROPIC.read_message(_message("user", entry))])
            self._last_answer = None

    def _rewinds(self, entry: Entry) -> bool:
        """Whether the user went back to an earlier answer that is still in the history, and asked something else."""
        last, history = self._last_answer, self._builder.history.messages
        if entry.kind != "user" or last is None or entry.follows == last.number or entry.follows not in self._answers:
            return False
        place, message = self._answers[entry.follows]
        return place < len(history) and history[place] is message

    def _turn(self, entry: Entry) -> None:
        builder = self._builder
        reply, entry.fields = ANTHROPIC.read_reply(entry.fields or {}), None
        if entry.setup is not self._setup:
            self._set_up(entry.setup)
        if self._dialogue.params.get("model") != reply.model:
            self._dialogue.params = {**self._dialogue.params, "model": reply.model}
        builder.now = builder.now or entry.started
        duration = elapsed_ms(builder.now, entry.ended)
        said = WireMessage(reply.messages[0], "assistant", reply.content)
        self._dialogue.answer(reply, [said], duration, entry.request_id)
        self._answers[entry.number], self._last_answer = (len(builder.history.messages), said), entry
        self._source.turn_built(builder.run, entry.fraction)

    def _hear_waiting(self) -> None:
        """Results go first, as they do in the request."""
        if len(self._waiting) > 1:
            self._waiting.sort(key=lambda entry: not entry.results)
        for entry in self._waiting:
            self._advance(entry)
            for block, duration in entry.results:
                self._before_result(block, duration, entry)
            self._dialogue.hear(_message(entry.kind, entry))
        self._waiting.clear()

    def _before_result(self, block: Json, duration: float | None, entry: Entry) -> None:
        call = self._builder.find_call(str(block.get("tool_use_id")))
        if call is None:
            return
        if entry.denied:
            reason = one_line(text_of(blocks_of(block.get("content"))).partition(". ")[0], 200)
            self._builder.decide(Decision(verdict="deny", rule="permission", reason=reason, call=call.id))
        elif duration is not None:
            self._builder.time_call(call, duration, None)

    def _advance(self, entry: Entry) -> None:
        if entry.started and entry.started > (self._builder.now or 0):
            self._builder.now = entry.started


def _message(role: str, entry: Entry) -> Json:
    return {"role": role, "content": entry.content}
