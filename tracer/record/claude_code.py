"""Claude Code's headers say which conversation and which agent a request is for."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tracer.model import text_of
from tracer.record.grouping import LiveRun
from tracer.record.reading import Asked

SESSION_HEADER = "x-claude-code-session-id"
_SIDE_NAMES = {"auxiliary": "side request", "compaction": "compaction"}


class Agent(NamedTuple):
    label: str | None
    session: str
    id: str | None
    """`None` for the main agent."""


class Caller(NamedTuple):
    agent: Agent
    parent: Agent | None
    side: str | None
    """The name for a run that holds a side request."""


class Sessions:
    """Each agent's one run, however its history changes, and the links from children to parents."""

    def __init__(self) -> None:
        self.runs: dict[Agent, LiveRun] = {}
        self._unlinked: dict[LiveRun, Agent] = {}
        self._token_counts: Counter[Agent] = Counter()

    def caller(self, label: str | None, headers: Mapping[str, str], asked: Asked) -> Caller | None:
        if not (session := headers.get(SESSION_HEADER)):
            return None
        agent = Agent(label, session, headers.get("x-claude-code-agent-id"))
        kind = headers.get("x-claude-code-request-class") or self._guess_class(agent, asked)
        if side := _SIDE_NAMES.get(kind):
            return Caller(agent, agent, side)
        parent = None if agent.id is None else Agent(label, session, headers.get("x-claude-code-parent-agent-id"))
        return Caller(agent, parent, None)

    def _guess_class(self, agent: Agent, asked: Asked) -> str:
        """The class is sent only on request. A title or the like comes without the tools that its agent has."""
        known = self.runs.get(agent)
        setup = None if known is None else known.builder.setup
        is_title = "format" in (asked.params.raw.get("output_config") or ())
        return "auxiliary" if not asked.meaning.tools and (is_title if setup is None else setup.tools) else "main"

    def add(self, live: LiveRun, caller: Caller) -> None:
        if caller.side is None:
            self.runs[caller.agent] = live
        if caller.parent is not None:
            self._unlinked[live] = caller.parent

    def remove(self, live: LiveRun) -> None:
        self._unlinked.pop(live, None)
        self.runs = {agent: each for agent, each in self.runs.items() if each is not live}

    def count_tokens(self, label: str | None, session: str) -> None:
        self._token_counts[Agent(label, session, None)] += 1

    def settle(self) -> list[LiveRun]:
        """Fill in what had to wait for a parent's answer, which can end after its child's. Gives the changed runs."""
        changed = []
        for agent in [agent for agent in self._token_counts if agent in self.runs]:
            changed.append(live := self.runs[agent])
            tags = live.builder.run.tags
            tags["token-counts"] = str(int(tags.get("token-counts") or 0) + self._token_counts.pop(agent))
        for child, agent in list(self._unlinked.items()):
            if (parent := self.runs.get(agent)) is None:
                continue
            run = child.builder.run
            call = None if run.side else self._starting_call(parent, child)
            if (run.parent, run.parent_call) != (parent.builder.run.id, call):
                run.parent, run.parent_call = parent.builder.run.id, call
                changed.append(child)
            if run.side or call is not None or parent.seen_at > child.seen_at:
                del self._unlinked[child]
        return changed

    def _starting_call(self, parent: LiveRun, child: LiveRun) -> str | None:
        """The latest turn's first call whose prompt opens the child's conversation, and that started no other."""
        opening = "\n".join(text_of(message.blocks) for message in child.builder.history.messages[:1])
        taken = {live.builder.run.parent_call for live in self.runs.values()}
        fitting = [
            (call.turn, len(prompt), -call.index, call.id)
            for call in parent.builder.run.calls
            if isinstance(call.arguments, dict) and isinstance(prompt := call.arguments.get("prompt"), str)
            if prompt.strip() in opening and call.id not in taken
        ]
        return max(fitting)[-1] if fitting else None
