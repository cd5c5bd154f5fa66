"""The limit on how deep a file's values may be nested, also those in JSON within a string."""

import gc
from typing import Any

from msgspec import Struct

from tracer import jsonio

DEEPEST = 100


class LimitError(ValueError):
    """The input is past a stated limit."""


class Shortcut(Struct):
    """A document that was decoded into only the fields that a reader uses."""

    @property
    def nested(self) -> tuple[Any, ...]:
        """Those that are kept as lists and objects."""
        raise NotImplementedError


def too_deep() -> LimitError:
    return LimitError(f"values are nested more than {DEEPEST} deep, which is the limit")


def check_depth(*values: Any) -> None:
    level = [each.nested if isinstance(each, Shortcut) else each for each in values]
    for _ in range(DEEPEST):
        # The items of all the level's lists and dicts, at C speed. Strings and numbers refer to nothing.
        if not (level := gc.get_referents(*level)):
            return
    if any(isinstance(each, dict | list) for each in level):
        raise too_deep()


def parsed(value: Any) -> Any:
    """Many formats hold JSON in strings. A string that is no JSON object or array stays as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        found = jsonio.decode(value)
        check_depth(found)
    except (ValueError, RecursionError):
        return value
    return found
