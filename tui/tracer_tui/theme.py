"""Colours. Lines name inks, and the theme says what an ink looks like."""

from functools import cache

from rich.style import Style
from textual.theme import Theme

DARK, LIGHT, PLAIN = "tracer-dark", "tracer-light", "ansi-dark"

_COLOURS = {
    "background": ("#15171c", "#fcfcfa"),
    "surface": ("#1e222a", "#eeeeea"),
    "selected": ("#2b3345", "#dbe5f7"),
    "text": ("#d7dbe2", "#24272e"),
    "quiet": ("#8b93a3", "#656b76"),
    "faint": ("#414857", "#c2c4c8"),
    "blue": ("#82aaff", "#1f57c3"),
    "cyan": ("#72c7d8", "#0a6e80"),
    "green": ("#a3cf8c", "#35731f"),
    "red": ("#f5838a", "#c0262d"),
    "yellow": ("#e8bd72", "#8f5e00"),
    "violet": ("#bda4ec", "#7143b8"),
}

# Each ink in colour, and under NO_COLOR.
_INKS = {
    "text": ("{text} on {background}", ""),
    "band": ("on {surface}", ""),
    "cursor": ("on {selected}", "reverse"),
    "resting": ("on {surface}", ""),
    "strong": ("bold", "bold"),
    "quiet": ("{quiet}", ""),
    "faint": ("{faint}", "dim"),
    "accent": ("{blue}", ""),
    "key": ("{cyan}", ""),
    "value": ("{green}", ""),
    "literal": ("{violet}", ""),
    "italic": ("italic", "italic"),
    "source": ("underline {blue}", "underline"),
    "error": ("{red}", "bold"),
    "warning": ("{yellow}", "bold"),
    "note": ("{violet}", ""),
    "added": ("{green}", ""),
    "removed": ("{red}", ""),
    "differs": ("bold underline {yellow}", "bold underline"),
    "match": ("bold {background} on {yellow}", "bold reverse"),
}


def _colours(theme: str) -> dict[str, str]:
    return {name: pair[theme == LIGHT] for name, pair in _COLOURS.items()}


@cache
def style(theme: str, inks: str) -> Style:
    """`inks` are names with spaces between them. Later ones win."""
    chosen = [_INKS[name][theme == PLAIN].format(**_colours(theme)) for name in ("text", *inks.split())]
    return Style.combine(map(Style.parse, chosen))


def textual_theme(name: str) -> Theme:
    colours = _colours(name)
    return Theme(
        name=name,
        dark=name == DARK,
        primary=colours["blue"],
        error=colours["red"],
        warning=colours["yellow"],
        foreground=colours["text"],
        background=colours["background"],
        surface=colours["surface"],
        variables={"border-blurred": colours["faint"], "input-selection-background": colours["selected"]},
    )
