"""Static HTML for runs, steps, findings, diffs and ledgers, and teaching IPython to use it."""

from collections.abc import Sequence
from html import escape
from typing import Any

from tracer.analysis.detail import Section, detail, finding_section, heading
from tracer.analysis.detail_run import opening_step
from tracer.analysis.diff import MARKS, Diff
from tracer.analysis.ledger import Ledger, ledger_text
from tracer.analysis.timeline import SEVERITY_GLYPHS, STATUS_GLYPHS, glyph, label
from tracer.model import Call, Finding, Row, Run, Step
from tracer.notebook.shapes import facts_of
from tracer.notebook.tables import Table, caption, framed, table_html, tables_text, toned
from tracer.text import one_line, printable

_MOST_ROWS = 30
_MOST_CHARACTERS = 3000
_EDGES = {"error": "#e0475b", "warning": "#c2820a"}


def run_text(run: Run) -> str:
    return "\n".join(filter(None, [_title(run), " · ".join(facts_of(run)), tables_text([_findings(run.findings, 5)])]))


def run_html(run: Run) -> str:
    """The findings, and the steps around the first fault. Its cost does not depend on the run's length."""
    findings = [finding for finding in run.findings if not finding.dismissed]
    start = max(0, min(opening_step(run) - _MOST_ROWS // 2, len(run.steps) - _MOST_ROWS))
    rows = run.steps.rows(start, start + _MOST_ROWS)
    flags = {each.step: _flagged(each) for each in findings if each.is_fault and 0 <= each.step - start < _MOST_ROWS}
    title = "Steps" if len(rows) == len(run.steps) else f"Steps {start} to {rows[-1].step} of {len(run.steps):,}"
    return framed(
        caption(_title(run)),
        f'<div style="opacity:.75">{escape(" · ".join(facts_of(run)))}</div>',
        table_html(_findings(findings, 10)) or caption("No findings"),
        table_html(Table(title, ["step", "what", "", ""], [[*_cells(row), flags.get(row.step, "")] for row in rows])),
    )


def finding_html(finding: Finding) -> str:
    section = finding_section(finding)
    return framed(_section(section._replace(title=f"{section.title} · turn {finding.turn}, step {finding.step}")))


def step_html(step: Step) -> str:
    sections = detail(Run(id="", name=""), step, findings=())
    return framed(caption(f"{one_line(heading(step))} · step {step.index}"), *map(_section, sections))


def diff_html(diff: Diff) -> str:
    changes = [[change.topic, "\n".join([change.text, *change.lines])] for change in diff.changes]
    start = max(0, min((diff.first or 0) - 5, len(diff.rows) - _MOST_ROWS))
    shown = diff.rows[start : start + _MOST_ROWS]
    rows = [
        [MARKS[pair.state], *(": ".join(_cells(Row.of(step), 60)[1:]) if step else "" for step in (pair.a, pair.b))]
        for pair in shown
    ]
    title = "Steps" if len(shown) == len(diff.rows) else f"{len(shown)} of {len(diff.rows):,} rows"
    return framed(
        caption(diff.departure),
        "" if diff.first is None else _pre("\n".join(map(toned, diff.rows[diff.first].lines()))),
        table_html(Table("Changes", ["", ""], changes)),
        table_html(Table(title, ["", f"A: {one_line(diff.a.name, 40)}", f"B: {one_line(diff.b.name, 40)}"], rows)),
    )


def list_html(items: Sequence[Any]) -> str:
    """For findings, or steps of one kind."""
    if not items or isinstance(items[0], Finding):
        return framed(table_html(_findings(items, _MOST_ROWS)) or caption("None"))
    title = f"The first {_MOST_ROWS} of {len(items):,}" if len(items) > _MOST_ROWS else ""
    if isinstance(items[0], Call):
        rows = [[*_cells(Row.of(call), 70), _outcome(call)] for call in items[:_MOST_ROWS]]
        return framed(table_html(Table(title, ["step", "tool", "arguments", "result"], rows)))
    return framed(table_html(Table(title, ["step", "what", ""], [_cells(Row.of(step)) for step in items[:_MOST_ROWS]])))


def register(shell: Any) -> None:
    """The model knows nothing of notebooks, so its displays are registered from outside."""
    html, text = (shell.display_formatter.formatters[kind] for kind in ("text/html", "text/plain"))
    html.for_type(Finding, finding_html)
    html.for_type(Step, step_html)
    html.for_type(Diff, diff_html)
    html.for_type(Ledger, lambda ledger: framed(_pre(escape(ledger_text(ledger)), "pre")))
    text.for_type(Diff, lambda diff, printer, _: printer.text(diff.departure))
    text.for_type(Ledger, lambda ledger, printer, _: printer.text(ledger_text(ledger)))
    if hasattr(shell, "kernel"):
        # A notebook shows the HTML but also saves the text, which must not hold megabytes of results.
        text.for_type(Step, lambda step, printer, _: printer.text(f"<{'  '.join(_cells(Row.of(step)))}>"))
        text.for_type(Finding, lambda each, printer, _: printer.text(one_line(f"<{each.rule}: {each.message}>", 400)))


def _title(run: Run) -> str:
    return f"{one_line(run.name)} · {STATUS_GLYPHS[run.status]} {run.status}"


def _findings(findings: Sequence[Finding], most: int) -> Table:
    rows = [
        [
            _flagged(finding),
            str(finding.turn),
            str(finding.step),
            one_line(finding.message, 400),
            one_line(finding.fix, 400),
        ]
        for finding in sorted(findings, key=lambda finding: not finding.is_fault)[:most]
    ]
    title = "Findings" if len(rows) == len(findings) else f"Findings ({len(rows)} of {len(findings):,})"
    return Table(title, ["rule", "turn", "step", "message", "fix"], rows)


def _flagged(finding: Finding) -> str:
    return f"{SEVERITY_GLYPHS[finding.severity]} {one_line(finding.rule)}"


def _cells(row: Row, width: int = 80) -> list[str]:
    return [str(row.step), f"{glyph(row)} {label(row)}", one_line(row.summary, width)]


def _outcome(call: Call) -> str:
    result = call.result
    return "none" if result is None else f"{'✗ ' * result.failed}{one_line(result.summary(), 70)}"


def _section(section: Section) -> str:
    edge = _EDGES.get(section.tone or "", "#8d99ae66")
    left_out = len(section.text) - _MOST_CHARACTERS
    text = section.text[:_MOST_CHARACTERS] + (f"\n… and {left_out:,} more characters" if left_out > 0 else "")
    title = f"<b>{escape(one_line(section.title))}</b>"
    body = _pre(escape(printable(text)))
    return f'<div style="border-left:3px solid {edge};padding-left:10px;margin:8px 0">{title}{body}</div>'


def _pre(html: str, wrap: str = "pre-wrap") -> str:
    return f'<pre style="margin:2px 0;white-space:{wrap};word-break:normal">{html}</pre>'
