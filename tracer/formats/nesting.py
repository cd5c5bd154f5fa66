"""The limit on how deep a file's values may be nested, also those in JSON within a string."""

import gc
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from tracer import jsonio

DEEPEST = 100


class LimitError(ValueError):
    """The input is past a stated limit."""


def too_deep() -> LimitError:
    return LimitError(f"values are nested more than {DEEPEST} deep, which is the limit")


def check_depth(*values: Any) -> None:
    level = [astuple(each) if isinstance(each, Struct) else each for each in values]  # or its class would count too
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
