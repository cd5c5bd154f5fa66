"""Tables that print in a terminal and show as HTML in a notebook."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from tracer.text import printable, table

_FIGURE = re.compile(r"[~$]*\d[\d,./]*(?: ?(?:%|ms|s|min))?|unknown|")
_TONES = {"✗": "#e0475b", "●": "#e0475b", "⊘": "#e0475b", "▲": "#c2820a", "✓": "#23995f", "◆": "#5b7fe8"}
_TONES |= {"- ": _TONES["✗"], "+ ": _TONES["✓"]}
_CELL = "padding:2px 10px;vertical-align:top;max-width:none"
_LONGEST_UNWRAPPED = 36


class Table(NamedTuple):
    """Its text must be printable already. One without rows is left out."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def figures(self) -> list[bool]:
        """For each column, whether it holds only numbers."""
        return [all(map(_FIGURE.fullmatch, column)) for column in zip(*self.rows, strict=True)]


class Tabular:
    """For a result that is best shown as a few tables."""

    def tables(self) -> list[Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return tables_text(self.tables())

    def _repr_html_(self) -> str:
        return framed(*map(table_html, self.tables()))


def tables_text(tables: Iterable[Table]) -> str:
    parts = []
    for each in tables:
        if each.rows:
            right = [name for name, is_figure in zip(each.header, each.figures, strict=True) if is_figure]
            parts.append(f"{each.title}\n{table(each.header, each.rows, right)}")
    return "\n\n".join(parts)


def table_html(each: Table) -> str:
    """Plain enough to survive GitHub, which drops styles; its colours read on light and dark."""
    if not each.rows:
        return ""
    styles = list(map(_style, each.figures, zip(*each.rows, strict=True)))

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(styles, cells, strict=True)
        return f"<tr>{''.join(f'<{tag} style={style}>{toned(cell)}</{tag}>' for style, cell in pairs)}</tr>"

    head = f"<thead>{row('th', each.header)}</thead>" if any(each.header) else ""
    body = "".join(row("td", cells) for cells in each.rows)
    return f'{caption(each.title)}<table style="margin:0 0 12px">{head}<tbody>{body}</tbody></table>'


def caption(text: str) -> str:
    return f'<div style="margin:8px 0 2px"><b>{toned(text)}</b></div>' if text else ""


def toned(text: str) -> str:
    """The text, escaped, in the colour of the glyph that it starts with."""
    safe = escape(printable(text))
    colour = _TONES.get(text[:1]) or _TONES.get(text[:2])
    return f'<span style="color:{colour}">{safe}</span>' if colour else safe


def framed(*parts: str) -> str:
    """The classes keep MathJax from reading what lies between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _style(is_figure: bool, column: Sequence[str]) -> str:
    wrap = "pre" if max(map(len, column)) <= _LONGEST_UNWRAPPED else "pre-wrap"
    return f'"text-align:{"right" if is_figure else "left"};white-space:{wrap};{_CELL}"'
