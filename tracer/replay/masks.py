"""Values that differ from run to run, such as times and temporary paths."""

import re
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tracer.analysis.scrub_text import EMAIL, PHONE, compiled, without_escapes

MaskSetting = bool | str | re.Pattern[str] | Iterable[str | re.Pattern[str]]

_TEMPORARY = rf"(?:/private)?(?:/var/folders/[^/]+/[^/]+/T|/var/tmp|{re.escape(tempfile.gettempdir())}|/tmp)"
_NAME = r"[\w.@+~-]*\w"
VOLATILE = {
    "timestamps": re.compile(
        r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?(?!\d)"
        r"|\b\w{3}, \d\d? \w{3} \d{4} \d\d:\d\d:\d\d GMT|\b\d\d:\d\d:\d\d(?:\.\d+)?"
        r"|(?<![\w.-])1[6-9]\d{8}(?:\d{3}|\.\d+)?\b"
    ),
    "uuids": re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
    # Only the folder that was made for this run: the names of the files in it still have to match.
    "paths": re.compile(
        rf"(?<![\w.]){_TEMPORARY}/(?:pytest-of-{_NAME}/pytest-\d+/(?:popen-gw\d+/)?)?{_NAME}"
        rf"|\b[A-Z]:(?:\\+[\w .~-]+){{1,4}}?\\+Temp\\+(?:pytest-of-{_NAME}\\+pytest-\d+\\+)?{_NAME}"
    ),
}
PERSONAL = {"emails": EMAIL, "phones": PHONE}


class Masks:
    """Hides matches from the comparison, and learns which of today's values stands for which recorded one."""

    def __init__(self, setting: MaskSetting = False, *, scrubbed: bool = False) -> None:
        """A trace that was scrubbed holds stand-ins where the agent's tools give the real addresses and numbers."""
        chosen: list[str | re.Pattern[str]]
        if isinstance(setting, bool):
            chosen = list(VOLATILE) if setting else []
        else:
            chosen = [setting] if isinstance(setting, str | re.Pattern) else list(setting)
        named = {**VOLATILE, **PERSONAL}
        # The wider kinds go first, since a path can hold a UUID or a date.
        order = [name for name in ("paths", "emails", "uuids", "timestamps", "phones") if name in chosen]
        order += [name for name in PERSONAL if scrubbed and name not in order]
        self.patterns = [(name, named[name]) for name in order]
        self.own = [compiled(each) for each in chosen if each not in named]
        self.patterns += [("masked", pattern) for pattern in self.own]
        self._today: dict[str, str] = {}

    def hide(self, value: Any) -> tuple[Any, list[str]]:
        """The value with a placeholder for each match, and the matches."""
        found: list[str] = []
        if not self.patterns:
            return value, found

        def placeholder(name: str, original: str) -> str:
            found.append(original)
            return f"<{name}>"

        def hide_text(text: str) -> str:
            for name, pattern in self.patterns:
                text = _replace(pattern, text, partial(placeholder, name))
            return text

        return _map_text(value, hide_text), found

    def bind(self, recorded: list[str], today: list[str]) -> None:
        for old, new in zip(recorded, today, strict=False):
            if old == new:
                self._today.pop(old, None)
            else:
                self._today[old] = new

    @property
    def translates(self) -> bool:
        return bool(self._today)

    def translate(self, value: Any) -> Any:
        """The recorded model's words with today's values in them, so that a real tool can act on its arguments."""

        def translate_text(text: str) -> str:
            for _, pattern in self.patterns:
                text = _replace(pattern, text, lambda original: self._today.get(original, original))
            return text

        return _map_text(value, translate_text) if self._today else value


def _replace(pattern: re.Pattern[str], text: str, change: Callable[[str], str]) -> str:
    pieces, done = [], 0
    for match in pattern.finditer(without_escapes(text)):
        if match[0]:
            pieces += [text[done : match.start()], change(text[match.start() : match.end()])]
            done = match.end()
    return "".join(pieces) + text[done:]


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_text(each, change) for each in value]
    if not isinstance(value, dict) or value.get("type") == "base64":
        return value
    changed = {key: value[key] if key == "type" else _map_text(value[key], change) for key in sorted(value)}
    return {key: changed[key] for key in value}
