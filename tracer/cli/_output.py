"""Plain-text and JSON output that several commands share."""

import json
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

import click


def print_json(value: Any) -> None:
    """ASCII only, so that nothing in a trace can reach the terminal as a control character. A list, one item a line."""
    if isinstance(value, list) and value:
        click.echo("[\n" + ",\n".join(map(json.dumps, value)) + "\n]")
    else:
        click.echo(json.dumps(value, indent=2))


def table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[str] = ()) -> str:
    """Aligned columns; those named in `right` are right-aligned. The cells must be printable already."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        columns = zip(header, cells, widths, strict=True)
        return "  ".join(cell.rjust(n) if name in right else cell.ljust(n) for name, cell, n in columns).rstrip()

    return "\n".join([click.style(line(header), bold=True), *map(line, rows)])


def age(moment: str | None) -> str:
    """How long ago an ISO time was."""
    if moment is None:
        return "unknown"
    seconds = max(0, (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return f"{seconds:.0f}s ago"
