"""Declaring keys. The help screen, the palette and the manual's key table are all built from these."""

from collections.abc import Iterator

from textual.binding import Binding, BindingType

Keys = dict[str, list[Binding]]
"""Bindings under the headings that help shows."""

_NAMES = {"escape": "Esc", "pagedown": "PgDn", "pageup": "PgUp", "down": "↓", "up": "↑", "left": "←", "right": "→"}


def key(keys: str, action: str, description: str) -> Binding:
    """With priority, keys act in the order that they were typed, even when one of them opens a screen."""
    names = [_NAMES.get(name) or (name if len(name) == 1 else name.title()) for name in keys.split(",")]
    return Binding(keys, action, description, priority=True, key_display=" ".join(names).replace("Ctrl+", "^"))


def both_ways(forward: str, back: str, action: str, noun: str) -> list[Binding]:
    """`action` has a `{}` for the direction."""
    return [key(forward, action.format(1), f"Next {noun}"), key(back, action.format(-1), f"Previous {noun}")]


def bindings(keys: Keys) -> list[BindingType]:
    return [binding for group in keys.values() for binding in group]


def described(group: list[Binding]) -> Iterator[tuple[str, str]]:
    """Keys and what they do, with a pair of opposite keys on one row."""
    for binding, after in zip(group, [*group[1:], None], strict=True):
        if after and after.description.startswith("Previous "):
            yield f"{binding.key_display} {after.key_display}", binding.description.replace("Next", "Next, previous")
        elif not binding.description.startswith("Previous "):
            yield str(binding.key_display), binding.description


MOVING: Keys = {
    "Move": [
        key("j,down", "move(1)", "Down"),
        key("k,up", "move(-1)", "Up"),
        key("space,pagedown,ctrl+f", "page(1)", "Page down"),
        key("pageup,ctrl+b", "page(-1)", "Page up"),
        key("g,home", "end(-1)", "First"),
        key("G,end", "end(1)", "Last"),
        *both_ways("tab", "shift+tab", "pane({})", "pane"),
        key("J", "peek(1)", "Scroll the detail down"),
        key("K", "peek(-1)", "Scroll the detail up"),
    ]
}
GENERAL: Keys = {
    "Anywhere": [
        key(":,ctrl+p", "palette", "Command palette"),
        key("?,f1", "help", "Help"),
        key("p", "app.held", "Show a held call"),
        key("ctrl+t", "app.switch_theme", "Light or dark"),
        key("escape", "back", "Back"),
        key("q,ctrl+c", "leave", "Close, or quit"),
    ]
}
