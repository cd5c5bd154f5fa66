"""The plots. Each draws an aggregate from `tracer.analysis`, and returns a matplotlib figure."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from tracer.analysis.ledger import PARTS, ledger
from tracer.analysis.stats import Stats
from tracer.errors import TracerError
from tracer.model import Run
from tracer.notebook.canvas import AMBER, BLUE, RED, SERIES, SLATE, TEAL, VIOLET, Canvas, Plot, Theme
from tracer.text import dollars, duration, plural

_PART_COLOURS = dict(zip(PARTS, (SLATE, TEAL, BLUE, AMBER, VIOLET), strict=True))
_MOST_BARS = 80
_MOST_LANES = 15


class Plots:
    """`run.plot` and `database.plot`. `theme` is light or dark; by default it follows matplotlib's style."""

    def __init__(self, stats: Stats, run: Run | None = None) -> None:
        self._stats, self._run = stats, run

    def __repr__(self) -> str:
        return "Plots: .context(), .cost(), .timeline(), .tools(), .findings()"

    def context(self, theme: Theme | None = None) -> Plot:
        """How the prompt grew, by where its tokens came from."""
        turns = ledger(self._one_run("context")).turns
        canvas = self._canvas("Context by source", theme)
        if not turns:
            return canvas.nothing("This run has no turns.")
        axes = canvas.axes("turn", "tokens (estimated)" if turns[0].estimated else "tokens")
        parts = {part: [getattr(entry, part) for entry in turns] for part in PARTS}
        layers = {part: (sizes, _PART_COLOURS[part]) for part, sizes in parts.items() if any(sizes)}
        _stack(axes, [entry.turn for entry in turns], list(layers.values()))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        peak = max(turns, key=lambda entry: entry.total)
        if peak.window:
            axes.set_title(
                f"peaks at {peak.total:,} tokens, {peak.total / peak.window:.1%} of the window",
                loc="right",
                color=canvas.colours.quiet,
                fontsize=9,
            )
        if peak.window and peak.total > peak.window / 2:
            axes.axhline(peak.window, color=RED, linestyle="--", linewidth=1)
        for entry in [entry for entry in turns if entry.cache_break][:_MOST_BARS]:
            mark = "▼ cache break" if len(turns) <= 8 else "▼"
            canvas.label(axes, mark, (entry.turn, entry.total), (0, 7), color=RED, ha="center")
        canvas.legend((part, colour) for part, (_, colour) in layers.items())
        return canvas.figure

    def cost(self, theme: Theme | None = None) -> Plot:
        """What each turn cost; over many runs, the mean of the turns with that number."""
        turns = self._stats.turns
        canvas = self._canvas("Cost per turn" if self._run else "Mean cost per turn", theme)
        costs = [each.cost_usd or 0 for each in turns]
        unknown = [each.turn for each in turns if each.cost_usd is None]
        if not turns:
            return canvas.nothing("There are no turns.")
        if len(unknown) == len(turns):
            return canvas.nothing("The cost is unknown: no usage was reported, or the model has no known price.")
        numbers = [each.turn for each in turns]
        with_total = self._run is not None and not unknown
        axes = canvas.axes("turn", "this turn" if with_total else "", place=121 if with_total else 111)
        _stack(axes, numbers, [(costs, BLUE)])
        for turn in unknown[:_MOST_BARS]:
            canvas.label(axes, "?", (turn, 0), (0, 8), ha="center")
        if with_total:
            running = canvas.axes("turn", "so far", place=122)
            spent = list(accumulate(costs))
            running.plot(numbers, spent, color=BLUE, marker="o" if len(turns) <= 30 else "", markersize=4)
            running.fill_between(numbers, spent, color=BLUE, alpha=0.15, linewidth=0)
            running.set_ylim(0, spent[-1] * 1.15 or 1)
            running.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            canvas.label(running, dollars(spent[-1]), (numbers[-1], spent[-1]), (0, 10), ha="right")
        for each in canvas.figure.axes:
            each.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            decimals = max(2, -math.floor(math.log10(each.get_yticks()[1] or 1)))
            each.yaxis.set_major_formatter(f"${{x:,.{decimals}f}}")
        return canvas.figure

    def timeline(self, theme: Theme | None = None) -> Plot:
        """When the model was at work, and when each tool was."""
        self._one_run("timeline")
        spans = self._stats.spans
        tools = [name for name, _ in Counter(span.tool for span in spans if span.tool).most_common()]
        names = ["model", *tools[:_MOST_LANES], *["other tools"] * (len(tools) > _MOST_LANES)]
        canvas = self._canvas("Model and tool time", theme, 1.6 + 0.32 * len(names))
        if not spans:
            return canvas.nothing("The source of this run has no times.")
        start = min(span.started_at for span in spans)
        length = max(span.started_at + span.duration_ms / 1000 for span in spans) - start
        axes = canvas.axes("seconds", grid="x")
        lanes = {None: 0} | {name: min(place, _MOST_LANES) + 1 for place, name in enumerate(tools)}
        colours = {"model": BLUE, "tool": TEAL, "tool, not timed: at most this": SLATE, "failed": RED}
        bars: dict[tuple[int, str], list[tuple[float, float]]] = {}
        for span in spans:
            kind = list(colours)[3 if span.failed else 0 if span.tool is None else 1 if span.timed else 2]
            width = max(span.duration_ms / 1000, length / 500)  # the shortest must still be seen
            bars.setdefault((lanes[span.tool], kind), []).append((span.started_at - start, width))
        gap = 0.4 if len(spans) < 200 else 0
        for (lane, kind), ranges in bars.items():
            axes.broken_barh(
                ranges, (lane - 0.32, 0.64), facecolor=colours[kind], edgecolor=canvas.colours.ground, linewidth=gap
            )
        axes.set_xlim(left=0)
        canvas.lanes(axes, names)
        canvas.legend((kind, colour) for kind, colour in colours.items() if any(kind == used for _, used in bars))
        return canvas.figure

    def tools(self, theme: Theme | None = None) -> Plot:
        """Errors and latency for each tool, those with most errors first."""
        tools = self._stats.tools[:_MOST_LANES]
        some = f" ({len(tools)} of {len(self._stats.tools):,})" if len(tools) < len(self._stats.tools) else ""
        canvas = self._canvas(f"Errors and latency per tool{some}", theme, 1.6 + 0.34 * len(tools))
        if not tools:
            return canvas.nothing("No tool was called.")
        places = range(len(tools))
        errors = canvas.axes("calls", place=121, grid="x")
        errors.barh(places, [tool.calls for tool in tools], 0.62, color=SLATE, alpha=0.55)
        errors.barh(places, [tool.errors for tool in tools], 0.62, color=RED)
        errors.set_xlim(0, max(tool.calls for tool in tools) * 1.45)
        errors.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        canvas.lanes(errors, [tool.name for tool in tools])
        latency = canvas.axes("latency", place=122, grid="x")
        latency.xaxis.set_major_locator(MaxNLocator(4))
        latency.xaxis.set_major_formatter(FuncFormatter(lambda milliseconds, _: f"{milliseconds / 1000:g} s"))
        latency.set(yticks=[], ylim=errors.get_ylim(), xlim=(0, max(tool.p95_ms or 0 for tool in tools) * 1.7 or 1))
        for place, tool in enumerate(tools):
            share = f"{tool.errors:,} failed, {tool.error_rate:.0%}" if tool.errors else ""
            canvas.label(errors, share, (tool.calls, place), (5, 0))
            times = "unknown" if tool.p50_ms is None else f"{duration(tool.p50_ms)} / {duration(tool.p95_ms)}"
            canvas.label(latency, times, (tool.p95_ms or 0, place), (5, 0))
        latency.barh(places, [tool.p95_ms or 0 for tool in tools], 0.62, color="#a9bdf5")
        latency.barh(places, [tool.p50_ms or 0 for tool in tools], 0.62, color=BLUE)
        if all(tool.p50_ms is None for tool in tools):
            latency.set(xticks=[], xlabel="latency")
        canvas.legend([("failed", RED), ("other calls", SLATE), ("median", BLUE), ("95th percentile", "#a9bdf5")])
        return canvas.figure

    def findings(self, theme: Theme | None = None) -> Plot:
        """Findings by rule, over the days on which their runs started; over weeks if those are many."""
        dated = [(date.fromisoformat(each.day), each) for each in self._stats.rule_days if each.day]
        undated = sum(each.findings for each in self._stats.rule_days if not each.day)
        canvas = self._canvas("Findings by rule", theme, 3.7)
        if not dated:
            return canvas.nothing(
                f"{plural(undated, 'finding')}, in runs without dates." if undated else "No findings."
            )
        first, days = dated[0][0], (dated[-1][0] - dated[0][0]).days
        stride = 1 if days < _MOST_BARS else 7
        rules = list(dict.fromkeys(each.rule for each in self._stats.rules))
        named = rules if len(rules) <= len(SERIES) else rules[: len(SERIES) - 1]
        counts = {rule: [0.0] * (days // stride + 1) for rule in [*named, *["other"] * (named != rules)]}
        for day, each in dated:
            counts[each.rule if each.rule in named else "other"][(day - first).days // stride] += each.findings
        left_out = f"; {plural(undated, 'finding')} without a date left out" if undated else ""
        axes = canvas.axes(f"{'day' if stride == 1 else 'week'} (UTC){left_out}", "findings")
        _stack(axes, range(days // stride + 1), list(zip(counts.values(), SERIES, strict=False)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda place, _: f"{first + timedelta(place * stride)}"))
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        canvas.legend(zip(counts, SERIES, strict=False))
        return canvas.figure

    def _canvas(self, title: str, theme: Theme | None, height: float = 3.4) -> Canvas:
        subject = self._run.name if self._run else plural(self._stats.totals.runs, "run")
        return Canvas(f"{title} · {subject}", theme, height=height)

    def _one_run(self, plot: str) -> Run:
        if self._run is None:
            raise TracerError(f"That plot is of one run: use tracer.load(RUN).plot.{plot}().")
        return self._run


def _stack(axes: Axes, places: Sequence[int], layers: Sequence[tuple[Sequence[float], str]]) -> None:
    """Bars while they can be told apart; beyond that, areas, which also draw far faster."""
    floor = [0.0] * len(places)
    for sizes, colour in layers:
        top = [below + size for below, size in zip(floor, sizes, strict=True)]
        if len(places) <= _MOST_BARS:
            axes.bar(places, sizes, min(0.72, 0.16 * len(places) + 0.1), bottom=floor, color=colour)
        else:
            axes.fill_between(places, floor, top, step="mid", color=colour, linewidth=0)
        floor = top
    margin = 0.6 if len(places) > 1 else 0.99
    axes.set(xlim=(places[0] - margin, places[-1] + margin), ylim=(0, max(floor) * 1.1 or 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
