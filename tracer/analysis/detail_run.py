"""What every stepper says of a run as a whole: its totals, where to open it, and its sub-agents."""

from collections.abc import Iterator

from tracer.analysis.detail_text import Section, facts
from tracer.analysis.timeline import SEVERITY_GLYPHS, STATUS_GLYPHS
from tracer.model import Finding, Row, Run
from tracer.text import dollars, duration, one_line, plural

_FAULTS_IN_OVERVIEW = 5
_DECISIONS_READ = 200


def totals(run: Run) -> list[str]:
    tokens, cost = run.usage.total_tokens, run.usage.cost_usd
    parts = [plural(run.turn_count, "turn"), plural(run.call_count, "call")]
    if tokens is None and cost is None:
        parts.append("tokens and cost unknown")
    else:
        parts.append("tokens unknown" if tokens is None else plural(tokens, "token"))
        parts.append("cost unknown" if cost is None else dollars(cost))
    if run.started_at and run.ended_at:
        parts.append(duration((run.ended_at - run.started_at) * 1000))
    return parts


def opening_step(run: Run) -> int:
    """Where someone who wants to know what went wrong should start. If nothing did, at the request."""
    if fault := first_fault(run):
        return fault.step
    if decision := _first_intervention(run):
        return decision.step
    if run.status != "complete":
        return max(0, len(run.steps) - 1)
    return run.steps.seek(0, kinds=("message", "turn")) or 0


def first_fault(run: Run) -> Finding | None:
    return next((finding for finding in run.findings if finding.is_fault), None)


def outcome(run: Run) -> str:
    """How a sub-agent did, in one printable line."""
    faults = dict.fromkeys(f"{SEVERITY_GLYPHS[each.severity]} {each.rule}" for each in run.findings if each.is_fault)
    found = one_line(", ".join(faults)) or "no error or warning"
    return f"{STATUS_GLYPHS[run.status]} {run.status} · {plural(run.turn_count, 'turn')} · {found}"


def overview(run: Run) -> Iterator[Section]:
    """Enough to tell a run from the others: what went wrong, what it was asked, and how it ended."""
    faults = [finding for finding in run.findings if finding.is_fault]
    for finding in faults[:_FAULTS_IN_OVERVIEW]:
        yield Section(f"{finding.rule} · turn {finding.turn}", finding.message, tone=finding.severity)
    if len(faults) > _FAULTS_IN_OVERVIEW:
        yield Section("", f"and {plural(len(faults) - _FAULTS_IN_OVERVIEW, 'more finding')}")
    if row := _first_intervention(run):
        tone = "error" if row.label == "deny" else "warning"
        yield Section(f"{row.label} · turn {row.turn}", row.summary, tone=tone)
    first = run.steps.seek(0, kinds=("message",)) or 0
    asked = next((row.summary for row in run.steps.rows(first, first + 5) if row.label == "user"), None)
    last = run.steps.seek(len(run.steps) - 1, -1, kinds=("turn", "attempt", "notice"))
    pairs = {
        "asked": asked,
        "latest" if run.status == "running" else "ended": None
        if last is None
        else run.steps.rows(last, last + 1)[0].summary,
        "model": run.model or "unknown",
        "tags": ", ".join(f"{key}={value}" for key, value in run.tags.items()) or None,
        "id": run.id,
    }
    yield facts("", pairs)


def _first_intervention(run: Run) -> Row | None:
    """The first decision that did not just allow a call, among the first few hundred."""
    start = 0
    for _ in range(_DECISIONS_READ):
        if (step := run.steps.seek(start, kinds=("decision",))) is None:
            break
        start = step + 1
        for row in run.steps.rows(step, step + 1):
            if row.label != "allow":
                return row
    return None
