"""Aggregates over many runs, worked out in SQL. `tracer stats` prints them and the plots draw them."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from tracer.store import RunFilter, Store
from tracer.store.schema import LAST_PLACE, SHIFT

_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd")


@dataclass(frozen=True)
class Totals:
    """A sum covers the runs that have the figure, and is `None` if none has."""

    runs: int
    turns: int
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cost_usd: float | None
    unpriced_runs: int


@dataclass(frozen=True)
class ToolStats:
    name: str
    calls: int
    errors: int
    error_rate: float | None
    """Among the calls that were answered."""
    p50_ms: float | None
    p95_ms: float | None
    result_tokens: int | None
    top_error: str | None


@dataclass(frozen=True)
class RuleStats:
    rule: str
    severity: str
    findings: int
    runs: int


@dataclass(frozen=True)
class RuleDay:
    day: str | None
    """The UTC date on which the run started, if that is known."""
    rule: str
    findings: int


@dataclass(frozen=True)
class TurnStats:
    """The turns that have this number. Each figure is their mean."""

    turn: int
    runs: int
    context_tokens: float | None
    cost_usd: float | None
    model_ms: float | None
    tool_ms: float | None
    """From the end of the answer to the request that brought its results."""


@dataclass(frozen=True)
class Span:
    """A stretch of time that the model or a tool took."""

    tool: str | None
    started_at: float
    duration_ms: float
    failed: bool
    timed: bool
    """If not, the tool took at most this long: it is the wait for the next request."""


class Stats:
    """Each part is queried when it is first asked for."""

    def __init__(self, store: Store, which: RunFilter) -> None:
        self._connection = store.connection
        source, self._values = which.sql()
        self._chosen = f"chosen AS (SELECT r.*, v.status AS status_now {source})"

    @cached_property
    def totals(self) -> Totals:
        return Totals(*self._query(f"SELECT {_SUMS} FROM chosen")[0])

    @cached_property
    def statuses(self) -> dict[str, int]:
        return dict(self._query("SELECT status_now, count(*) FROM chosen GROUP BY 1 ORDER BY 2 DESC, 1"))

    @cached_property
    def models(self) -> dict[str, Totals]:
        query = f"SELECT coalesce(model, 'unknown'), {_SUMS} FROM chosen GROUP BY 1 ORDER BY sum(cost_usd) DESC, 2 DESC"
        return {model: Totals(*sums) for model, *sums in self._query(query)}

    @cached_property
    def tools(self) -> list[ToolStats]:
        """Most errors first. A call that was not timed took until the next request, if it was its turn's only one."""
        query = f"""
            SELECT s.label, coalesce(answer.failed, nullif(s.failed, 0)), answer.tokens,
                coalesce(s.duration_ms, iif(s.parallel = 1, max(answer.at - s.at, 0) * 1000, NULL)),
                iif(answer.failed, answer.summary, NULL)
            FROM {_ANSWERED} WHERE s.kind = 'call' AND NOT s.context"""
        by_tool: dict[str, list[tuple[Any, ...]]] = {}
        for row in self._query(query):
            by_tool.setdefault(row[0], []).append(row)
        tools = [_tool_stats(name, rows) for name, rows in by_tool.items()]
        return sorted(tools, key=lambda tool: (-tool.errors, -tool.calls, tool.name))

    @cached_property
    def rules(self) -> list[RuleStats]:
        query = f"""SELECT rule, severity, count(*), count(DISTINCT r.id) FROM {_FINDINGS} GROUP BY 1, 2
            ORDER BY severity = 'note', 3 DESC, 1"""
        return [RuleStats(*row) for row in self._query(query)]

    @cached_property
    def rule_days(self) -> list[RuleDay]:
        query = f"SELECT date(r.started_at, 'unixepoch'), rule, count(*) FROM {_FINDINGS} GROUP BY 1, 2 ORDER BY 1, 2"
        return [RuleDay(*row) for row in self._query(query)]

    @cached_property
    def turns(self) -> list[TurnStats]:
        query = f"""SELECT turn, count(*), avg(context), avg(cost), avg(model_ms), avg(tool_ms) FROM (
                SELECT s.turn, max(s.context_tokens) AS context, sum(s.cost_usd) AS cost,
                    sum(iif(s.kind IN ('turn', 'attempt'), s.duration_ms, NULL)) AS model_ms,
                    1000 * max(0, max(iif(s.kind = 'result', s.at, NULL)) - min(iif(s.kind = 'call', s.at, NULL)))
                        AS tool_ms
                FROM {_STEPS} WHERE NOT s.context GROUP BY r.number, s.turn HAVING max(s.kind = 'turn')
            ) GROUP BY 1 ORDER BY 1"""
        return [TurnStats(*row) for row in self._query(query)]

    @cached_property
    def spans(self) -> list[Span]:
        query = f"""SELECT iif(s.kind = 'call', s.label, NULL), s.at,
                coalesce(s.duration_ms, max(answer.at - s.at, 0) * 1000) AS took,
                s.failed OR coalesce(answer.failed, 0), s.duration_ms IS NOT NULL
            FROM {_ANSWERED} WHERE s.kind IN ('turn', 'attempt', 'call') AND NOT s.context
                AND s.at IS NOT NULL AND took IS NOT NULL"""
        return [Span(tool, at, took, bool(failed), bool(timed)) for tool, at, took, failed, timed in self._query(query)]

    def as_json(self) -> dict[str, Any]:
        lists = {name: list(map(asdict, getattr(self, name))) for name in ("tools", "rules", "rule_days")}
        lists["by_turn"] = list(map(asdict, self.turns))  # `turns` is their number
        models = {model: asdict(totals) for model, totals in self.models.items()}
        return {**asdict(self.totals), "statuses": self.statuses, "models": models, **lists}

    def _query(self, query: str) -> list[Any]:
        return self._connection.execute(f"WITH {self._chosen} {query}", self._values).fetchall()


_SUMS = f"""count(*), coalesce(sum(turn_count), 0), coalesce(sum(call_count), 0),
    {", ".join(f"sum({name})" for name in _USAGE)}, count(*) - count(cost_usd)"""
# Left to itself, SQLite may build an index on `kind`, and then go through every run's steps for each run.
_STEPS = f"""chosen r CROSS JOIN step_rows s NOT INDEXED
    ON s.place BETWEEN r.number << {SHIFT} AND (r.number << {SHIFT}) + {LAST_PLACE}"""
_ANSWERED = f"{_STEPS} LEFT JOIN step_rows answer ON answer.place = (r.number << {SHIFT}) + s.result_step"
_FINDINGS = "chosen r JOIN findings f ON f.run_id = r.id"


def _tool_stats(name: str, rows: list[tuple[Any, ...]]) -> ToolStats:
    outcomes, tokens, times, errors = ([row[i] for row in rows if row[i] is not None] for i in range(1, 5))
    times.sort()
    return ToolStats(
        name=name,
        calls=len(rows),
        errors=sum(outcomes),
        error_rate=sum(outcomes) / len(outcomes) if outcomes else None,
        p50_ms=_percentile(times, 50),
        p95_ms=_percentile(times, 95),
        result_tokens=sum(tokens) if tokens else None,
        top_error=Counter(errors).most_common(1)[0][0] if errors else None,
    )


def _percentile(ordered: list[float], percent: int) -> float | None:
    """By nearest rank, so it is a time that a call really took."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None
