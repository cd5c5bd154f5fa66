"""Rows, sections and the ledger as the JSON that the front end draws. All text in it is printable."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from tracer.analysis.detail_run import first_fault, outcome, totals
from tracer.analysis.detail_sources import Lead
from tracer.analysis.detail_text import Section
from tracer.analysis.ledger import PARTS, TurnEntry
from tracer.analysis.timeline import SEVERITY_GLYPHS, depth, glyph, label
from tracer.model import Finding, Json, Row, Run
from tracer.text import dollars, duration, one_line, plural, printable

_MOST_BARS = 240
_LARGE_TOKENS = 1000
_VERDICT_TONES = {"deny": "error", "ask": "warning", "modify": "warning", "allow": "good"}


def facts_of(run: Run) -> list[str]:
    return [one_line(run.model or "model unknown", 40), *totals(run), one_line(run.id, 40)]


def child_json(child: Run) -> Json:
    tone = "warning" if child.status == "failed" or first_fault(child) else "quiet"
    return {"name": one_line(child.name), "outcome": outcome(child), "tone": tone}


def finding_json(finding: Finding) -> Json:
    return {
        "step": finding.step,
        "turn": finding.turn,
        "severity": finding.severity,
        "flag": SEVERITY_GLYPHS[finding.severity],
        "rule": one_line(finding.rule),
        "message": one_line(finding.message, 300),
    }


def row_json(row: Row, findings: Sequence[Finding], in_loop: bool, delegates: bool) -> Json:
    """`findings` has the worst first."""
    worst = findings[0].severity if findings else None
    tone = _VERDICT_TONES[str(row.label)] if row.kind == "decision" else "error" if row.failed else None
    figure = f"~{row.tokens:,} tokens" if row.tokens >= _LARGE_TOKENS else None
    optional = {
        "depth": depth(row),
        "tone": tone,
        "context": row.context,
        "loop": in_loop,
        "delegates": delegates,
        "parallel": (row.parallel or 1) > 1,
        "figure": figure if row.duration_ms is None else duration(row.duration_ms),
        "severity": worst,
        "flag": worst and SEVERITY_GLYPHS[worst],
        "rules": one_line(", ".join(finding.rule for finding in findings)),
    }
    always = {"step": row.step, "kind": row.kind, "glyph": glyph(row), "label": label(row), "summary": row.summary}
    return always | {name: value for name, value in optional.items() if value}


def section_json(section: Section, leads: Sequence[Lead]) -> Json:
    """A mark that leads to a step also gets the value to highlight there."""
    # JavaScript counts UTF-16 units, and making text printable changes its length.
    cuts = sorted({0, len(section.text), *(edge for mark in section.marks for edge in mark[:2])})
    pieces = [printable(section.text[start:end]) for start, end in pairwise(cuts)]
    moved = dict(zip(cuts, accumulate(map(_units, pieces), initial=0), strict=True))
    marks = []
    for mark in section.marks:
        marks.append([moved[mark.start], moved[mark.end], mark.kind, mark.step])
        if values := [lead.value for lead in leads if lead.step == mark.step and lead.value]:
            line = section.text[section.text.rfind("\n", 0, mark.start) + 1 : mark.end]
            marks[-1].append(printable(next((value for value in values if value in line), values[0])))
    is_prose = section.language == "markdown" or (section.language is None and "  " not in section.text[:2000])
    return {
        "title": one_line(section.title),
        "text": "".join(pieces),
        "language": section.language and one_line(section.language),
        "tone": section.tone,
        "prose": is_prose or (section.tone is not None and any(mark.kind == "strong" for mark in section.marks)),
        "marks": marks,
    }


def _units(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def chart_json(turns: list[TurnEntry]) -> Json:
    """A long run has one bar for each stretch of turns: that of its largest prompt."""
    stride = math.ceil(len(turns) / _MOST_BARS) or 1
    parts = [part for part in PARTS if any(getattr(entry, part) for entry in turns)]
    bars = []
    for start in range(0, len(turns), stride):
        stretch = turns[start : start + stride]
        entry = max(stretch, key=lambda entry: entry.total)
        lost = next((each.cache_break for each in stretch if each.cache_break), None)
        bars.append(
            {
                "from": stretch[0].step,
                "step": entry.step,
                "sizes": [getattr(entry, part) for part in parts],
                "biggest": entry.biggest_step,
                "caption": _caption(entry),
                "cache_break": lost and one_line(f"Cache break: {lost.change}", 200),
            }
        )
    peak = max((entry.total for entry in turns), default=0) or 1
    # A window far above the bars would flatten them.
    window = next((entry.window for entry in turns if entry.window and entry.total > entry.window / 2), None)
    top = max(peak, window or 0)
    return {"bars": bars, "parts": parts, "top": top, "scale": f"{top:,}", "window": window}


def _caption(entry: TurnEntry) -> str:
    parts = (
        f"turn {entry.turn}: {'~' * entry.estimated}{plural(entry.total, 'token')}",
        entry.window and f"{entry.total / entry.window:.1%} of the window",
        entry.cache_read and f"{entry.cache_read:,} cached",
        entry.running_cost_usd is not None and f"{dollars(entry.running_cost_usd)} so far",
    )
    return " · ".join(part for part in parts if isinstance(part, str))
