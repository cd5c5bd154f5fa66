"""Plain-text and JSON output that several commands share."""

import json
from datetime import UTC, datetime
from typing import Any

import click


def print_json(value: Any) -> None:
    """ASCII only, so that nothing in a trace can reach the terminal as a control character. A list, one item a line."""
    if isinstance(value, list) and value:
        click.echo("[\n" + ",\n".join(map(_dumps, value)) + "\n]")
    else:
        click.echo(_dumps(value, indent=2))


def _dumps(value: Any, **layout: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, **layout)
    except ValueError:  # only now, since `ls` should not wait for the formats to be imported
        from tracer.formats import json_text

        return json_text.dumps(value, **layout)


def age(moment: str | None) -> str:
    """How long ago an ISO time was."""
    if moment is None:
        return "unknown"
    seconds = max(0, (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return f"{seconds:.0f}s ago"
