"""The context ledger: what filled each turn's prompt, what the cache held, and what each result cost to carry."""

from dataclasses import asdict, dataclass

from tracer.analysis.cost import context_window
from tracer.analysis.ledger_cache import CacheBreak, CacheWatch
from tracer.analysis.ledger_context import Context, Prompt
from tracer.model import Json, Result, Run, Turn
from tracer.text import dollars, number, one_line, table

PARTS = ("system", "tools", "messages", "results", "unseen")
"""The fields of a `TurnEntry` that add up to its `total`."""
_RESULTS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class TurnEntry:
    """The parts are always estimates, scaled to add up to `total`."""

    turn: int
    step: int
    system: int
    tools: int
    messages: int
    results: int
    unseen: int
    """What the API counted and the source does not hold, such as a transcript's system prompt."""
    total: int
    estimated: bool
    """The API reported no usage, so `total` is an estimate too."""
    window: int | None
    cache_read: int | None
    cache_write: int | None
    cache_break: CacheBreak | None
    cost_usd: float | None
    running_cost_usd: float | None
    biggest_step: int | None
    """The largest result in this prompt."""


@dataclass(frozen=True, slots=True)
class ResultEntry:
    """Tokens and cost are estimates."""

    step: int
    turn: int
    call: str
    name: str | None
    tokens: int
    turns_carried: int
    carried_tokens: int
    cost_usd: float | None


@dataclass(frozen=True, slots=True)
class Ledger:
    turns: list[TurnEntry]
    results: list[ResultEntry]

    def json(self) -> Json:
        return asdict(self)


def ledger(run: Run) -> Ledger:
    context, cache = Context(), CacheWatch()
    turns: list[TurnEntry] = []
    results: list[tuple[int, int, str, str | None]] = []
    spent: float | None = 0.0
    for step in run.steps:
        context.feed(step)
        cache.feed(step)
        if isinstance(step, Result):
            results.append((step.index, step.turn, step.call, step.name))
        elif isinstance(step, Turn):
            prompt, usage = context.prompts[-1], step.usage
            spent = None if spent is None or usage.cost_usd is None else spent + usage.cost_usd
            entry = TurnEntry(
                turn=step.turn,
                step=step.index,
                **_parts(prompt),
                total=prompt.total,
                estimated=not step.context_tokens,
                window=context_window(step.model),
                cache_read=usage.cache_read_tokens,
                cache_write=usage.cache_write_tokens,
                cache_break=cache.latest,
                cost_usd=usage.cost_usd,
                running_cost_usd=spent,
                biggest_step=prompt.biggest,
            )
            turns.append(entry)
    return Ledger(turns, [_result_entry(context, *result) for result in results])


def _parts(prompt: Prompt) -> dict[str, int]:
    """Rounding the running sum, and not each part, makes them add up exactly."""
    parts, reached, estimated = {}, 0, 0
    for name, size in zip(PARTS, prompt.parts, strict=False):
        estimated += size
        parts[name] = round(estimated * prompt.scale) - reached
        reached += parts[name]
    return {**parts, "unseen": prompt.total - reached}


def _result_entry(context: Context, step: int, turn: int, call: str, name: str | None) -> ResultEntry:
    stay, carried = context.stays[step], context.carried(step)
    tokens = round(carried.tokens / carried.turns) if carried.turns else stay.tokens
    return ResultEntry(step, turn, call, name, tokens, *carried)


def ledger_text(ledger: Ledger) -> str:
    if not ledger.turns:
        return "This run has no turns."
    sections = [_turns_table(ledger.turns)]
    if breaks := [(entry.turn, entry.cache_break) for entry in ledger.turns if entry.cache_break]:
        lines = [
            f"turn {turn}: {one_line(lost.change, 200)}; {lost.lost_tokens:,} tokens lost, {_about(lost.cost_usd)}"
            for turn, lost in breaks
        ]
        sections.append("\n".join(["Cache breaks", *lines]))
    if ledger.results:
        sections.append(_results_table(ledger.results))
    return "\n\n".join([*sections, "~ marks an estimate. A turn's parts are scaled to its reported usage, if any."])


def _turns_table(turns: list[TurnEntry]) -> str:
    parts = [part for part in PARTS if part != "unseen" or any(entry.unseen for entry in turns)]
    columns = {
        "turn": [str(entry.turn) for entry in turns],
        **{part: [f"~{getattr(entry, part):,}" for entry in turns] for part in parts},
        "total": [f"{'~' * entry.estimated}{entry.total:,}" for entry in turns],
        "window": [f"{entry.total / entry.window:.0%}" if entry.window else "unknown" for entry in turns],
        "cached": [number(entry.cache_read) for entry in turns],
        "written": [number(entry.cache_write) for entry in turns],
        "cost": [dollars(entry.cost_usd) for entry in turns],
        "so far": [dollars(entry.running_cost_usd) for entry in turns],
    }
    unknown = [name for name, cells in columns.items() if set(cells) == {"unknown"}]
    unused = [name for name in ("cached", "written") if set(columns[name]) == {"0"}]
    lines = [_table({name: cells for name, cells in columns.items() if name not in unknown + unused})]
    if missing := [name for name in ("window", "cached", "cost") if name in unknown]:
        lines.append(f"Unknown for this run: {', '.join(missing)}.")
    if "cached" in unused:
        lines.append("Nothing was read from the prompt cache.")
    return "\n".join(lines)


def _results_table(results: list[ResultEntry]) -> str:
    top = sorted(results, key=lambda entry: (-entry.carried_tokens, -entry.tokens))[:_RESULTS_SHOWN]
    columns = {
        "step": [str(entry.step) for entry in top],
        "turn": [str(entry.turn) for entry in top],
        "tool": [one_line(entry.name or "?", 30) for entry in top],
        "tokens": [f"~{entry.tokens:,}" for entry in top],
        "turns": [str(entry.turns_carried) for entry in top],
        "carried": [f"~{entry.carried_tokens:,}" for entry in top],
        "cost": [_about(entry.cost_usd) for entry in top],
    }
    return f"Results that cost most to carry ({len(top)} of {len(results):,})\n{_table(columns)}"


def _about(cost: float | None) -> str:
    return "unknown" if cost is None else f"~{dollars(cost)}"


def _table(columns: dict[str, list[str]]) -> str:
    return table(list(columns), list(zip(*columns.values(), strict=True)), right=set(columns) - {"tool"})
