"""All that there is to say about one step, as sections that any view can draw."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from tracer.analysis.detail_arguments import argument_sections, tool_section
from tracer.analysis.detail_run import outcome
from tracer.analysis.detail_sources import origin_sections
from tracer.analysis.detail_text import (
    Mark,
    Section,
    Writer,
    block_sections,
    facts,
    json_section,
    readable,
    text_section,
)
from tracer.analysis.timeline import Fold, attempts_section
from tracer.model import Attempt, Call, Decision, Exchanged, Finding, Message, Notice, Result, Run, Setup, Step, Turn
from tracer.text import dollars, duration, number, plural

if TYPE_CHECKING:
    from tracer.analysis.provenance import Origin

__all__ = ["Mark", "Section", "detail", "finding_section", "heading", "raw", "value_of"]


def detail(
    run: Run,
    step: Step | int,
    *,
    findings: Sequence[Finding] | None = None,
    origins: Sequence["Origin"] = (),
    fold: Fold | None = None,
    child: Run | None = None,
) -> list[Section]:
    """The step's faults, then its content, then its figures and notes.

    `origins` marks each ID with its source. `fold` is the loop that the step lies in, `child` the sub-agent it started.
    """
    step = run.steps[step] if isinstance(step, int) else step
    if findings is None:
        findings = [finding for finding in run.findings if finding.step == step.index]
    between = [Section("Sub-agent", f"{child.name}\n{outcome(child)}\nEnter goes into it.")] if child else []
    if fold and fold.finding.step == step.index:
        between.append(attempts_section(run, fold))  # in place of the finding's evidence
        findings = [each.model_copy(update={"evidence": []}) if each is fold.finding else each for each in findings]
    return [
        *(finding_section(finding) for finding in findings if finding.is_fault),
        *between,
        *_sections(step, origins, run.status == "running"),
        *(finding_section(finding) for finding in findings if not finding.is_fault),
    ]


def heading(step: Step) -> str:
    """What the step is, in a few words."""
    if isinstance(step, Turn):
        return f"Turn {step.turn}"
    if isinstance(step, Message):
        return f"{step.role.capitalize()} message"
    if isinstance(step, Call):
        return f"Call {step.name}"
    if isinstance(step, Result):
        return f"Result of {step.name or 'an unknown call'}"
    return "Failed request" if isinstance(step, Attempt) else step.kind.capitalize()


def finding_section(finding: Finding) -> Section:
    writer = Writer().add(finding.message).line("Fix: ", "strong").add(finding.fix)
    for evidence in finding.evidence:
        writer.line("· ", "quiet")
        if evidence.step is not None:
            writer.add(f"step {evidence.step}", "source", evidence.step).add("  ")
        writer.add(evidence.text, "quiet")
    state = "dismissed" if finding.dismissed else finding.severity
    return writer.section(f"{finding.rule} · {state}", finding.severity if finding.is_fault else "note")


def raw(run: Run, step: Step) -> list[Section]:
    """The step as the trace holds it, and the answer as it came over the wire."""
    sections = [json_section("Step", step.model_dump(exclude_none=True))]
    if response := run.responses.get(step.index):
        sections.append(facts("Response", {"status": str(response.status), **response.headers}))
        sections.append(text_section("Body", response.body.decode(errors="replace")))
    return sections


def value_of(step: Step) -> str:
    """What someone who copies the step wants, whole and as it was."""
    if isinstance(step, Call):
        return step.arguments if isinstance(step.arguments, str) else _json(step.arguments)
    if isinstance(step, Setup):
        return step.system or ""
    if isinstance(step, Decision):
        return step.reason
    if isinstance(step, Exchanged):
        return step.error if isinstance(step, Attempt) else step.text or _json(step.content)
    return cast(Message | Result | Notice, step).text


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _sections(step: Step, origins: Sequence["Origin"], live: bool) -> Iterator[Section]:
    if isinstance(step, Setup):
        yield text_section("System prompt", step.system or "(none)")
        yield from tool_sections(step)
    elif isinstance(step, Message):
        yield text_section(step.role.capitalize(), readable(step.content))
    elif isinstance(step, Exchanged):
        yield from _exchange(step, origins)
    elif isinstance(step, Call):
        yield from _call(step, origins, live)
    elif isinstance(step, Result):
        yield _result(step)
        yield facts("About", {"size": f"about {plural(step.tokens, 'token')}", "call": step.call, "at": _clock(step)})
    elif isinstance(step, Decision):
        yield from _decision(step)
    elif isinstance(step, Notice):
        yield Section(step.reason.capitalize(), step.text, tone="warning" if step.reason in ("gap", "cap") else None)
    if step.context:
        yield Section("History", "The model was given this as history: it is not something that this run did.")


def tool_sections(setup: Setup | None) -> Iterator[Section]:
    if setup is None or not setup.tools:
        known = setup is not None and setup.tools is not None
        yield Section("Tools", "None were on offer." if known else "The source does not say which were on offer.")
    else:
        yield from map(tool_section, setup.tools)


def _exchange(step: Exchanged, origins: Sequence["Origin"]) -> Iterator[Section]:
    if isinstance(step, Attempt):
        status = None if step.status is None else str(step.status)
        pairs = {"failure": step.failure.replace("_", " "), "status": status, "type": step.error_type}
        yield facts("The request failed", {**pairs, "message": step.error or None}, "error")
    yield from block_sections("Answer", step.content, calls=False)
    yield from origin_sections(origins)
    turn = step if isinstance(step, Turn) else None
    if turn and turn.call_count:
        writer = Writer()
        for call in turn.calls:
            writer.line(call.name, "key", call.index).add(f"  {call.summary()}")
        yield writer.section("Call" if turn.call_count == 1 else f"{turn.call_count} calls in parallel")
    usage = step.usage
    counts = {
        "in": usage.input_tokens,
        "out": usage.output_tokens,
        "read from cache": usage.cache_read_tokens or None,
        "written to cache": usage.cache_write_tokens or None,
    }
    first_byte = "" if step.first_byte_ms is None else f", first byte after {duration(step.first_byte_ms)}"
    yield facts(
        "Usage and timing",
        {
            "model": step.model or "unknown",
            "stopped": turn.stop_reason if turn else None,
            "tokens": " · ".join(f"{n:,} {name}" for name, n in counts.items() if n is not None) or "unknown",
            "context": number(turn.context_tokens) if turn and turn.context_tokens else None,
            "cost": dollars(usage.cost_usd),
            "took": duration(step.duration_ms) + first_byte,
            "retries": str(len(turn.attempt_steps)) if turn and turn.attempt_steps else None,
            "at": _clock(step),
            "request": step.request_id,
        },
    )


def _call(call: Call, origins: Sequence["Origin"], live: bool) -> Iterator[Section]:
    tool = call.tool
    yield from argument_sections(call.arguments, tool, origins)
    yield from origin_sections(origins)
    result = call.result
    if result is not None:
        yield _result(result)
    elif not call.context:
        yield Section("Result", "None yet." if live else "None was recorded.")
    if call.traceback:
        yield Section("Traceback", call.traceback, "pytb", "error")
    yield facts(
        "About",
        {
            "tool": tool.description if tool else None,
            "took": None if call.duration_ms is None else duration(call.duration_ms),
            "parallel": f"one of {call.parallel} calls in its turn" if call.parallel > 1 else None,
            "id": call.id,
            "at": _clock(call),
        },
    )


def _result(result: Result) -> Section:
    title = "Result · failed" if result.failed else "Result · still running" if result.running else "Result"
    return text_section(title, readable(result.content) or "(empty)", "error" if result.failed else None)


def _decision(decision: Decision) -> Iterator[Section]:
    writer = Writer().add(decision.reason or "No reason was given.")
    for evidence in decision.evidence:
        writer.line(f"· {evidence}", "quiet")
    tone = {"deny": "error", "allow": None}.get(decision.verdict, "warning")
    yield writer.section(" · ".join(part for part in (decision.verdict, decision.rule) if part), tone)
    if decision.call_step is not None:
        call = cast(Call, decision.siblings[decision.call_step])
        yield json_section(f"The model asked for {call.name}", call.arguments)
    if decision.arguments is not None:
        yield json_section("Changed to", decision.arguments)
    yield facts("About", {"by": decision.by, "call": decision.call, "at": _clock(decision)})


def _clock(step: Step) -> str | None:
    return None if step.at is None else f"{datetime.fromtimestamp(step.at):%Y-%m-%d %H:%M:%S}"
