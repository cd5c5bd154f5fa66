"""The run list's columns, and its filter as the user types it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.analysis.timeline import SEVERITY_GLYPHS, STATUS_GLYPHS
from tracer.errors import TracerError
from tracer.model import Usage
from tracer.store import RunFilter
from tracer.text import dollars, number
from tracer_tui.figures import STATUS_INKS, run_name, short, when
from tracer_tui.library import Listed
from tracer_tui.line import GAP, Line, Piece, cell, fit, joined, width_of

FILTER_HINT = "part of a name, status:failed, rule:X, tool:X, model:X, cost:0.50, tag:K=V"
_FIELDS = {"status": "status", "rule": "rule", "tool": "tool", "model": "model", "cost": "min_cost", "parent": "parent"}


def parse_filter(text: str) -> RunFilter:
    """Side requests show only under `parent:`."""
    fields: dict[str, Any] = {"tags": {}}
    words = []
    for word in text.split():
        name, _, value = word.partition(":")
        if name == "tag" and value:
            tag, equals, wanted = value.partition("=")
            fields["tags"][tag] = wanted if equals else None
        elif name in _FIELDS and value:
            fields[_FIELDS[name]] = value
        else:
            words.append(word)
    if fields.get("status", "failed") not in STATUS_GLYPHS:
        raise TracerError(f"A status is one of {', '.join(STATUS_GLYPHS)}.")
    if "min_cost" in fields:
        try:
            fields["min_cost"] = float(fields["min_cost"].lstrip(">=$"))
        except ValueError:
            raise TracerError("cost: takes the least cost in dollars, as in cost:0.50.") from None
    return RunFilter(text=" ".join(words) or None, side=None if "parent" in fields else False, **fields)


def _tokens(run: Listed) -> str:
    total = Usage(**{name: run[name] for name in Usage.model_fields}).total_tokens
    return "unknown" if total is None else short(total)


class _Column(NamedTuple):
    title: str
    sort: str | None
    width: int
    needs: int
    """The width of the list from which on it is shown."""
    right: bool
    text: Callable[[Listed], str]


_COLUMNS = [
    _Column("status", "status", 10, 100, False, lambda run: str(run["status"])),
    _Column("model", "model", 24, 140, False, lambda run: run["model"] or "unknown"),
    _Column("turns", "turns", 6, 0, True, lambda run: number(run["turns"])),
    _Column("calls", "calls", 6, 100, True, lambda run: number(run["calls"])),
    _Column("tokens", None, 7, 115, True, _tokens),
    _Column("cost", "cost", 8, 0, True, lambda run: dollars(run["cost_usd"])),
    _Column("started", "time", 12, 70, True, lambda run: when(run["started_at"])),
    _Column("id", None, 12, 170, False, lambda run: str(run["id"])),
]


class Table:
    def __init__(self, width: int, longest_name: int) -> None:
        self._columns = [column for column in _COLUMNS if width >= column.needs]
        room = width - 5 - sum(column.width + 2 for column in self._columns)
        self._name = max(room * 2 // 5 if room < 70 else 28, min(longest_name, room - (17 if room < 70 else 28)))
        self._findings = room - self._name

    def head(self, sort: str, descending: bool) -> Line:
        def title(text: str, key: str | None, width: int, right: bool = False) -> Line:
            arrow = ("↓" if descending else "↑") if key == sort else ""
            action = key and f"sort_by({key!r})"
            return cell(text + arrow, width, "strong" if arrow else "quiet", right=right, action=action)

        line = [GAP, *title("run", "name", self._name), GAP, *title("findings", "findings", self._findings)]
        for column in self._columns:
            line += [GAP, *title(column.title, column.sort, column.width, column.right)]
        return line

    def row(self, run: Listed, faults: list[tuple[str, str]], marked: bool) -> Line:
        ink = STATUS_INKS[run["status"]]
        lead = Piece("A ", "strong accent") if marked else Piece(f"{STATUS_GLYPHS[run['status']]} ", ink)
        line = [lead, *cell(run_name(("↳ " if run["parent"] else "") + run["name"], self._name), self._name), GAP]
        line += self._faults(run, faults)
        for column in self._columns:
            text = column.text(run)
            line += [GAP, *cell(text, column.width, ink if column.title == "status" else "quiet", right=column.right)]
        return line

    def _faults(self, run: Listed, faults: list[tuple[str, str]]) -> Line:
        if not faults:
            return cell("not checked yet" if run["faults"] is None else "none", self._findings, "quiet")
        pieces = [Piece(f"{SEVERITY_GLYPHS[severity]} {rule}", severity) for severity, rule in faults]
        while len(pieces) > 1 and width_of(joined(pieces, "  ")) + 3 > self._findings:
            pieces.pop()
        more = [Piece(f" +{len(faults) - len(pieces)}", "quiet")] if len(pieces) < len(faults) else []
        return fit([*joined(pieces, "  "), *more], self._findings)
