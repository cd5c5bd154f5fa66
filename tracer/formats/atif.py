"""ATIF, Harbor's Agent Trajectory Interchange Format, in versions 1.x."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, takewhile
from typing import Any

from tracer.formats.dialogue import Dialogue, Family, moment, reply_of, run_id, tool_of, usage_of
from tracer.formats.nesting import parsed
from tracer.formats.source import Source
from tracer.model import Block, Json, Run, blocks_of, text_of
from tracer.record.secrets import Masker

MANY = True


def recognises(first: Any) -> bool:
    if isinstance(first, list):
        return any(map(recognises, first[:1]))
    return isinstance(first, dict) and str(first.get("schema_version")).startswith("ATIF")


def read(source: Source, documents: Iterable[Any]) -> Iterator[Family]:
    masker, seen = Masker(), Counter[str]()
    for document in documents:
        for trajectory in document if isinstance(document, list) else [document]:
            # Not by session id: a run's parts share one, and test fixtures overwrite it.
            digest = run_id(trajectory)
            seen[digest] += 1
            yield partial(_masked, trajectory, run_id(digest, seen[digest]), masker)


def _masked(trajectory: Json, identity: str, masker: Masker) -> list[Run]:
    if not str(trajectory["schema_version"]).startswith("ATIF-v1"):
        raise ValueError(f"it is {trajectory['schema_version']}, and this tracer reads ATIF-v1")
    return _build(masker.json(trajectory), identity)


def _build(trajectory: Json, identity: str, parent: str | None = None, parent_call: str | None = None) -> list[Run]:
    agent, steps = trajectory.get("agent") or {}, trajectory["steps"]
    tags = {"session": str(trajectory["session_id"])} if trajectory.get("session_id") else {}
    name = agent.get("name") or "unnamed"
    dialogue = Dialogue(Run(id=identity, name=name, source="atif", tags=tags, parent=parent, parent_call=parent_call))
    opening = list(takewhile(lambda step: step["source"] == "system" and not step.get("observation"), steps))
    system = text_of([block for step in opening for block in blocks_of(step.get("message"))])
    dialogue.builder.now = moment(steps[0].get("timestamp")) if steps else None
    dialogue.set_up(agent.get("model_name"), system, [tool_of(tool) for tool in agent.get("tool_definitions") or ()])
    for copied, group in groupby(steps[len(opening) :], lambda step: bool(step.get("is_copied_context"))):
        if copied:
            dialogue.start_over(*(message for step in group for message in _messages(step)))
            continue
        for step in group:
            _take(dialogue, step, agent.get("model_name"))
    runs, callers = [dialogue.builder.finish()], _callers(steps)
    for place, child in enumerate(trajectory.get("subagent_trajectories") or ()):
        runs += _build(child, run_id(identity, place), identity, callers.get(child.get("trajectory_id")))
    return runs


def _take(dialogue: Dialogue, step: Json, model: str | None) -> None:
    dialogue.builder.now = moment(step.get("timestamp"))
    messages = _messages(step)
    if step["source"] == "agent":
        metrics = step.get("metrics") or {}
        figures = [metrics.get(name) for name in ("prompt_tokens", "completion_tokens", "cached_tokens")]
        written = (metrics.get("extra") or {}).get("cache_creation_input_tokens")
        if step.get("llm_call_count") == 0:  # code made these calls, and no model was paid
            figures, written = [0, 0, 0], 0
        usage = usage_of(figures[0], figures[1], figures[2], written, metrics.get("cost_usd"))
        dialogue.answer(reply_of(messages.pop(0)["content"], model=step.get("model_name") or model, usage=usage))
    if ((step.get("extra") or {}).get("context_management") or {}).get("boundary") == "replace":
        dialogue.start_over(*messages)
    elif messages:
        dialogue.hear(*messages)


def _messages(step: Json) -> list[Json]:
    """What the step says, then what was observed."""
    if step["source"] not in ("agent", "user", "system"):
        raise ValueError(f"a step has the source {step['source']!r}, not agent, user or system")
    content = list(blocks_of(step.get("message")))
    if step.get("reasoning_content"):
        content.insert(0, {"type": "thinking", "thinking": step["reasoning_content"]})
    calls = step.get("tool_calls") or []
    for call in calls:
        arguments = parsed(call.get("arguments") or {})
        content.append(
            {"type": "tool_use", "id": call["tool_call_id"], "name": call["function_name"], "input": arguments}
        )
    messages = [{"role": "assistant" if step["source"] == "agent" else step["source"], "content": content}]
    if observed := _observed(_results(step), [call["tool_call_id"] for call in calls]):
        messages.append({"role": "user", "content": observed})
    return messages


def _results(step: Json) -> list[Json]:
    return (step.get("observation") or {}).get("results") or []


def _observed(results: list[Json], call_ids: list[str]) -> list[Block]:
    """Results that name no call answer the step's unanswered calls in order. Any left over are plain text."""
    named = {result.get("source_call_id") for result in results}
    waiting = [call_id for call_id in call_ids if call_id not in named]
    unnamed = sum(not result.get("source_call_id") for result in results)
    # A terminal agent types several commands and looks at the screen once, after the last.
    early = waiting[: max(0, len(waiting) - unnamed)] if unnamed else []
    answers = [_result(call_id, "[observed together with a later call]") for call_id in early]
    rest, others = iter(waiting[len(early) :]), []
    for result in results:
        if call_id := result.get("source_call_id") or next(rest, None):
            answers.append(_result(call_id, result.get("content") or ""))
        else:
            others += blocks_of(result.get("content"))
    return answers + others


def _result(call_id: str, content: Any) -> Block:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def _callers(steps: list[Json]) -> dict[str | None, str | None]:
    """The call behind each sub-agent, by its trajectory's id."""
    return {
        reference.get("trajectory_id"): result.get("source_call_id")
        for step in steps
        for result in _results(step)
        for reference in result.get("subagent_trajectory_ref") or ()
    }
