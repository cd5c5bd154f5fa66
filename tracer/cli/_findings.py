"""Findings as a linter prints them."""

import shlex
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tracer.text import one_line, plural

if TYPE_CHECKING:
    from tracer.api.checking import Checked
    from tracer.model import Finding

Shown = tuple["Checked", int | None, "Finding"]
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_LONGEST = 2000


def report(shown: list[Shown]) -> Iterator[str]:
    """The notes first, so that the faults end up on screen. A note that several runs share is printed once."""
    width = min(shutil.get_terminal_size().columns, 120) if sys.stdout.isatty() else None
    notes: dict[str, list[Shown]] = {}
    for each in shown:
        if not each[2].is_fault:
            notes.setdefault(each[2].message, []).append(each)
    for same in notes.values():
        yield _block(*same[0], width, others=len({run.id for run, _, _ in same}) - 1)
    for each in shown:
        if each[2].is_fault:
            yield _block(*each, width)


def summary(runs: "list[Checked]", shown: list[Shown]) -> str:
    counts = Counter(finding.severity for _, _, finding in shown)
    found = ", ".join(
        plural(counts[severity], severity) for severity in ("error", "warning", "note") if counts[severity]
    )
    dismissed = sum(finding.dismissed for run in runs for finding in run.findings)
    aside = f" ({dismissed:,} dismissed)" if dismissed else ""
    lines = [f"Checked {plural(len(runs), 'run')}: {found or 'no findings'}{aside}."]
    alone = Counter(run.file for run in runs)
    for run, number, finding in reversed(shown):
        if finding.is_fault and number and (run.file is None or alone[run.file] == 1):
            reference = shlex.quote(one_line(run.file or run.id, _LONGEST))
            lines.append(f"Step through it:  tracer view {reference}")
            lines.append(f"Make it a test:   tracer make-test {reference} --finding {number}")
            break
    return "\n".join(lines)


def _block(run: "Checked", number: int | None, finding: "Finding", width: int | None, others: int = 0) -> str:
    def line(label: str, text: str, colour: str | None = None) -> str:
        text, indent = one_line(text, _LONGEST), " " * (2 + len(label))
        body = f"\n{indent}".join(textwrap.wrap(text, max(20, width - len(indent)))) if width else text
        return f"  {click.style(label, fg=colour, dim=colour is None)}{body}"

    kind = click.style(f"{finding.severity}[{one_line(finding.rule)}]", fg=_COLOURS[finding.severity], bold=True)
    facts = [
        f"run {one_line(run.id)}",
        f"finding {number}" if number else "",
        plural(len(finding.calls), "call") if len(finding.calls) > 1 else "",
        f"also in {plural(others, 'other run')}" if others else "",
    ]
    head = f"{click.style(one_line(run.name, 60), bold=True)}, turn {finding.turn}: {kind}"
    where = f"({', '.join(filter(None, facts))})"
    fits = width is None or len(click.unstyle(head)) + len(where) < width
    return "\n".join(
        [
            head + (" " if fits else "\n  ") + click.style(where, dim=True),
            line("", finding.message),
            *(line("| " if each.step is None else f"| step {each.step}: ", each.text) for each in finding.evidence),
            line("fix: ", finding.fix, "green"),
        ]
    )
