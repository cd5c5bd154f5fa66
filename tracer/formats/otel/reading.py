"""From a file's spans to runs: which spans are model calls, and which conversation each belongs to."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tracer.formats.dialogue import Family, run_id
from tracer.formats.otel import conventions
from tracer.formats.otel.agent_run import AgentRun, ModelCall
from tracer.formats.otel.spans import Span, first, holds_spans, read_logs, read_spans
from tracer.formats.source import Source
from tracer.model import Run
from tracer.record.secrets import Masker

MANY = False
recognises = holds_spans


@dataclass(slots=True, eq=False)
class _Node:
    span: Span
    kind: conventions.Kind
    above: "_Node | None" = None
    """The nearest model, tool or agent span around it."""
    owner: "_Node | None" = None
    """The nearest tool or agent span around it."""
    inner: list["_Node"] = field(default_factory=list)


def read(source: Source, documents: Iterable[Any]) -> Iterator[Family]:
    """An exporter writes a trace in batches, so the whole file is read first."""
    spans: dict[tuple[str, str], Span] = {}
    logs: list[tuple[tuple[str, str], Any]] = []
    for document in documents:
        spans.update({(span.trace, span.id): span for span in read_spans(document)})
        logs += read_logs(document)
    for key, event in logs:
        if key in spans:
            spans[key].events.append(event)
    source.line = 1
    yield partial(_build, spans, source.stem)


def _build(spans: dict[tuple[str, str], Span], default_name: str) -> list[Run]:
    sorter = _Sorter(default_name)
    for node in _calls(_tree(spans)):
        if node.kind == "model":
            sorter.model(node)
        else:
            sorter.tool(node)
    return sorter.finish()


def _tree(spans: dict[tuple[str, str], Span]) -> list[_Node]:
    """The spans that matter, in order of time. One whose parent is not in the file counts as a root."""
    children: defaultdict[tuple[str, str] | None, list[Span]] = defaultdict(list)
    for span in spans.values():
        parent = span.trace, span.parent or ""
        children[parent if parent in spans and span.parent != span.id else None].append(span)
    nodes, seen = [], 0
    stack: list[tuple[Span, _Node | None]] = [(span, None) for span in reversed(children[None])]
    while stack:
        span, above = stack.pop()
        seen += 1
        if (kind := conventions.kind_of(span)) != "other":
            owner = above.owner if above and above.kind == "model" else above
            node = _Node(span, kind, above, owner)
            if above and above.kind == kind:
                above.inner.append(node)
            nodes.append(above := node)
        stack += [(child, above) for child in reversed(children[span.trace, span.id])]
    if seen < len(spans):
        raise ValueError("some spans are their own ancestors")
    return sorted([*_inferred(nodes), *nodes], key=lambda node: node.span.start or 0)


def _inferred(nodes: list[_Node]) -> Iterator[_Node]:
    """In a trace of agents and tools alone: a turn before each group of tools that ran together, and one at the end."""
    told = {node.span.trace for node in nodes if node.kind == "model"}
    tools: defaultdict[_Node, list[Span]] = defaultdict(list)
    for node in nodes:
        if node.kind == "tool" and node.owner and node.owner.kind == "agent" and node.span.trace not in told:
            tools[node.owner].append(node.span)
    for agent, ran in tools.items():
        starts, busy_until = [], -math.inf
        for tool in sorted(ran, key=lambda tool: tool.start or 0):
            if (tool.start or 0) > busy_until:
                starts.append(tool.start)
            busy_until = max(busy_until, tool.end or tool.start or 0)
        starts.append(max(agent.span.end or 0, busy_until + 1e-6))
        whole = agent.span
        for place, (start, share) in enumerate(zip(starts, conventions.shared_out(whole, len(starts)), strict=True)):
            span = Span(whole.trace, f"{whole.id}.{place}", whole.id, whole.name, start, None, share)
            yield _Node(span, "model", agent, agent)


def _calls(nodes: list[_Node]) -> Iterator[_Node]:
    """Each model call and tool call once, however many layers of instrumentation saw it."""
    ends: dict[tuple[str, str], float] = {}
    for node in nodes:
        span, above = node.span, node.above
        if node.kind == "tool" and not _is_layer(node) and "(merged" not in span.name:
            yield node
        if node.kind != "model" or node.inner:
            continue
        # The innermost span counts, and those around it fill in what it lacks.
        while above and above.kind == "model" and len(above.inner) == 1:
            span.attributes = {**above.span.attributes, **span.attributes}
            span.events = span.events or above.span.events
            above = above.above
        response = span.trace, str(span.attributes.get("gen_ai.response.id") or span.id)
        if ends.get(response, 0) <= (span.start or 0):
            ends[response] = span.end or 0
            yield node


def _is_layer(tool: _Node) -> bool:
    """Whether a tool's span is a second one of the call around it, and not the call of a sub-agent there."""
    if tool.above is None or tool.above.kind != "tool":
        return False
    inner, outer = (conventions.tool_use(node.span)["id"] for node in (tool, tool.above))
    return not (inner and outer) or inner == outer


def _session(span: Span, agent: object) -> tuple[str, str, object] | None:
    conversation = span.attributes.get("gen_ai.conversation.id")
    return ("conversation", str(conversation), agent) if conversation else None


class _Sorter:
    def __init__(self, default_name: str) -> None:
        self._default_name, self._masker = default_name, Masker()
        self._runs: list[AgentRun] = []
        self._latest: dict[object, AgentRun] = {}
        """By owner, or by trace for calls without one; and by that with the conversation's opening."""
        self._by_answer: dict[object, AgentRun] = {}
        self._askers: dict[tuple[str, str], tuple[AgentRun, ModelCall]] = {}
        self._callers: dict[_Node, tuple[AgentRun, Span]] = {}

    def model(self, node: _Node) -> None:
        if node.owner and node.owner.kind == "agent":  # some frameworks log the system prompt once, for the agent
            inherited = first(node.owner.span.attributes, *conventions.SYSTEM_PROMPT)
            node.span.attributes.setdefault("system_prompt", inherited)
        call = ModelCall.of(node.span, self._masker)
        place = node.owner or node.span.trace
        agent = node.owner and node.owner.kind == "agent" and conventions.agent_name(node.owner.span)
        run = self._continued(call, place, agent) or self._start(node, agent or None)
        run.add(call)
        for block in call.results:
            asker, asked = self._askers.get((node.span.trace, str(block["tool_use_id"])), (run, call))
            if asker is not run and asker.last is asked:
                asker.handed_on.append(block)
        self._latest[place] = self._latest[place, call.opening] = self._latest[node.span.trace, "any"] = run
        if session := _session(node.span, agent):
            self._latest[session] = run
        for block in call.answer or ():
            if block["type"] == "tool_use" and block["id"]:
                self._askers[node.span.trace, str(block["id"])] = run, call
        if call.echo_of_answer is not None:
            self._by_answer[place, call.echo_of_answer] = self._by_answer[agent, call.echo_of_answer] = run

    def _continued(self, call: ModelCall, place: object, agent: object) -> AgentRun | None:
        """The run whose last answer the call sends back, else the one whose history it opens like and outgrows."""
        if call.continues:
            return self._latest.get(place) or self._latest.get(_session(call.span, agent))
        for scope in (place, agent):
            if (run := self._by_answer.get((scope, call.echo))) and run.last.echo_of_answer == call.echo:
                return run
        run = self._latest.get((place, call.opening))
        return run if run and (run.last.failed or len(call.messages) > len(run.last.messages)) else None

    def tool(self, node: _Node) -> None:
        """It goes to the answer that has its id, else to the latest one around it."""
        span = node.span
        latest = self._latest.get(node.owner or span.trace) or self._latest.get((span.trace, "any"))
        if latest is not None:
            run, call = self._askers.get((span.trace, str(conventions.tool_use(span)["id"])), (latest, latest.last))
            call.tool_spans.append(span)
            self._callers[node] = run, span

    def _start(self, node: _Node, agent: str | None) -> AgentRun:
        span = node.span
        name = first(span.attributes, "gen_ai.agent.name") or agent or span.service
        name = self._default_name if not name or str(name).startswith("unknown_service") else str(name)
        session = first(span.attributes, "gen_ai.conversation.id", "session.id")
        tags = {"trace": span.trace.zfill(32), **({"session": str(session)} if session else {})}
        header: dict[str, Any] = self._masker.json({"name": name, "tags": tags})
        run = AgentRun(Run(id=run_id("otel", span.trace, span.id), source="otel", **header), self._masker)
        around = node.owner
        while around and run.caller is None:
            if around in self._callers:
                run.caller = self._callers[around]
            elif around is not node.owner and around in self._latest:
                run.caller = self._latest[around], None
            around = around.owner
        self._runs.append(run)
        return run

    def finish(self) -> list[Run]:
        return [run.finish() for run in self._runs]
