"""The aggregates as `tracer stats` and a notebook show them."""

from dataclasses import asdict
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from tracer.analysis.stats import Stats, Totals
from tracer.notebook.extra import require
from tracer.notebook.tables import Table, Tabular
from tracer.store import RunFilter, Store
from tracer.text import dollars, duration, number, one_line, plural

# The model and the ledger are imported where one run needs them: adding up a database should not pay for them.
if TYPE_CHECKING:
    from tracer.analysis.ledger import TurnEntry
    from tracer.model import Run
    from tracer.notebook.plots import Plots

_MOST_ROWS = 20
_MOST_TURNS = 10


class Summary(Stats, Tabular):
    """With `run`, the one run chosen, it also splits each turn's context by source."""

    def __init__(self, store: Store, which: RunFilter, run: "Run | None" = None) -> None:
        super().__init__(store, which)
        self.run = run

    @property
    def plot(self) -> "Plots":
        require("matplotlib", "A plot")
        from tracer.notebook.plots import Plots

        return Plots(self, self.run)

    @cached_property
    def context(self) -> "list[TurnEntry]":
        """Each turn's prompt by source. Empty unless the summary is of one run."""
        if self.run is None:
            return []
        from tracer.analysis.ledger import ledger

        return ledger(self.run).turns

    def as_json(self) -> dict[str, Any]:
        context = {} if self.run is None else {"context": list(map(asdict, self.context))}
        return {**super().as_json(), **context}

    def tables(self) -> list[Table]:
        statuses = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
        title = f"{plural(self.totals.runs, 'run')}: {statuses}"
        if self.totals.cost_usd is not None and self.totals.unpriced_runs:
            title += f". Sums leave out unknown figures, such as the cost of {plural(self.totals.unpriced_runs, 'run')}"
        models = [*self.models.items(), *([("all", self.totals)] if len(self.models) > 1 else [])]
        header = ["model", "runs", "turns", "calls", "input", "output", "cache read", "cache write", "cost"]
        rules = [[each.rule, each.severity, number(each.findings), number(each.runs)] for each in self.rules]
        return [
            Table(title, header, [_model_row(model, totals) for model, totals in models]),
            self._tools(),
            Table("Findings", ["rule", "severity", "findings", "runs"], rules),
            *([self._days()] if self.run is None else []),
            self._turns(),
        ]

    def _tools(self) -> Table:
        header = ["tool", "calls", "errors", "rate", "median", "p95", "result tokens", "commonest error"]
        rows = [
            [
                one_line(tool.name, 32),
                number(tool.calls),
                number(tool.errors),
                "unknown" if tool.error_rate is None else f"{tool.error_rate:.0%}",
                duration(tool.p50_ms),
                duration(tool.p95_ms),
                "unknown" if tool.result_tokens is None else f"~{tool.result_tokens:,}",
                one_line(tool.top_error or "", 44),
            ]
            for tool in self.tools[:_MOST_ROWS]
        ]
        return Table("Tools" + _of(rows, len(self.tools), "first"), header, rows)

    def _days(self) -> Table:
        days = [
            [day, ", ".join(f"{each.rule} {each.findings:,}" for each in group)]
            for day, group in groupby(self.rule_days, key=lambda each: each.day)
            if day is not None
        ]
        rows = days[-_MOST_ROWS:]
        return Table("Findings by day" + _of(rows, len(days), "last"), ["day (UTC)", "findings"], rows)

    def _turns(self) -> Table:
        turns = self.turns[:_MOST_TURNS] if self.run is None else self.turns[: len(self.context)]
        columns = {"turn": [str(each.turn) for each in turns]}
        if self.run is None:
            columns["runs"] = [number(each.runs) for each in turns]
        else:
            from tracer.analysis.ledger import PARTS

            entries = self.context
            used = [part for part in PARTS if any(getattr(entry, part) for entry in entries)]
            columns |= {part: [f"~{getattr(entry, part):,}" for entry in entries] for part in used}
        columns |= {
            "context": [number(None if each.context_tokens is None else round(each.context_tokens)) for each in turns],
            "cost": [dollars(each.cost_usd) for each in turns],
            "model time": [duration(each.model_ms) for each in turns],
            "tool time": [duration(each.tool_ms) if each.tool_ms is not None else "" for each in turns],
        }
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        title = "Turns" if self.run else "The average turn, by its number" + _of(rows, len(self.turns), "first")
        return Table(title, list(columns), rows)


def _model_row(model: str, totals: Totals) -> list[str]:
    counts = (totals.runs, totals.turns, totals.calls, totals.input_tokens, totals.output_tokens)
    cached = (totals.cache_read_tokens, totals.cache_write_tokens)
    return [one_line(model, 32), *map(number, (*counts, *cached)), dollars(totals.cost_usd)]


def _of(shown: list[list[str]], total: int, end: str) -> str:
    return f" (the {end} {len(shown)} of {total:,})" if len(shown) < total else ""
