"""A run's status, findings and totals as pieces of a line."""

import time
from collections import Counter
from datetime import datetime

from tracer.analysis import detail_run
from tracer.analysis.timeline import SEVERITY_GLYPHS, STATUS_GLYPHS
from tracer.model import Run
from tracer.text import plural
from tracer_tui.line import Line, Piece, joined

STATUS_INKS = {"running": "accent", "complete": "quiet", "incomplete": "warning", "failed": "error"}


def status(name: str) -> Piece:
    return Piece(f"{STATUS_GLYPHS[name]} {name}", STATUS_INKS[name])


def finding_counts(run: Run) -> Line:
    counts = Counter(finding.severity for finding in run.findings if not finding.dismissed)
    pieces = [
        Piece(f"{glyph} {plural(counts[severity], severity)}", severity, "findings")  # type: ignore[index]
        for severity, glyph in SEVERITY_GLYPHS.items()
        if severity in counts
    ]
    return joined(pieces, "  ") or [Piece("no findings", "quiet")]


def totals(run: Run) -> Line:
    return joined(Piece(part, "quiet") for part in detail_run.totals(run))


def run_name(name: str, width: int) -> str:
    """Cut in the middle, since names of a series differ at their end."""
    kept = max(width, 2) // 3
    return name if len(name) <= width else f"{name[: max(0, width - kept - 1)]}…{name[len(name) - kept :]}"


def short(count: int) -> str:
    """At most five characters."""
    if count < 10_000:
        return f"{count:,}"
    return f"{count / 1000:.0f}k" if count < 999_500 else f"{count / 1e6:.{1 if count < 99_950_000 else 0}f}M"


def when(moment: str | None) -> str:
    """The time of day for today, else the date."""
    if moment is None:
        return "unknown"
    then, now = datetime.fromisoformat(moment).astimezone(), datetime.fromtimestamp(time.time())
    if then.date() == now.date():
        return f"{then:%H:%M:%S}"
    return f"{then:%b %d %H:%M}" if then.year == now.year else f"{then:%Y-%m-%d}"
