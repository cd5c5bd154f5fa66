"""How two texts or JSON values differ, in a few printable lines."""

import json
from itertools import zip_longest
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein, Prefix

from tracer.text import plural, printable

_WIDTH = 110
_LEAD = 40
"""How much of a long line is shown before the place where it differs."""


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT: Any = _Absent()


class Difference(NamedTuple):
    path: str
    old: Any
    new: Any


def first_difference(old: Any, new: Any, path: str = "") -> Difference | None:
    """The first leaf at which two JSON values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(f"{path}.{key}", old.get(key, ABSENT), new.get(key, ABSENT)) for key in {**old, **new}]
    elif isinstance(old, list) and isinstance(new, list):
        pairs = [(f"{path}[{place}]", a, b) for place, (a, b) in enumerate(zip_longest(old, new, fillvalue=ABSENT))]
    else:
        same = old == new and isinstance(old, bool) == isinstance(new, bool)
        return None if same else Difference(path.lstrip("."), old, new)
    return next(filter(None, (first_difference(a, b, where) for where, a, b in pairs)), None)


def short_diff(old: Any, new: Any, most: int = 12) -> list[str]:
    """The lines that differ, marked `-` and `+`. Long lines are cut to the place where they part."""
    as_text = all(isinstance(each, str) or each is ABSENT for each in (old, new))
    before, after = _lines(old, as_text), _lines(new, as_text)
    shown: list[str] = []
    hidden = 0
    for tag, start, stop, new_start, new_stop in Levenshtein.opcodes(before, after, score_hint=most).as_list():
        if tag == "equal":
            continue
        gone, come = before[start:stop], after[new_start:new_stop]
        room = max(0, most - len(shown))
        room = (room + 1) // 2 if gone and come else room
        for sign, lines, others in (("-", gone, come), ("+", come, gone)):
            hidden += max(0, len(lines) - room)
            for place, line in enumerate(lines[:room]):
                shown.append(f"{sign} {_around(line, others[place] if place < len(others) else '')}")
    return shown + [f"… and {plural(hidden, 'more line')}"] * bool(hidden)


def _lines(value: Any, as_text: bool) -> list[str]:
    if value is ABSENT:
        return []
    return str(value).split("\n") if as_text else [json.dumps(value, ensure_ascii=False)]


def _around(line: str, other: str) -> str:
    start = 0 if len(line) <= _WIDTH else max(0, Prefix.similarity(line, other) - _LEAD)
    piece = line[start : start + _WIDTH]
    if line.strip() == other.strip() or not line:
        piece = json.dumps(piece, ensure_ascii=False)  # so that spaces show
    return "…" * (start > 0) + printable(piece) + "…" * (start + _WIDTH < len(line))
