"""Checking arguments against a tool's JSON Schema. Schemas are untrusted: nothing that one refers to is fetched."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tracer.model import Json
from tracer.text import one_line

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

_MOST_BACKTRACKING = 100_000


class Problem(NamedTuple):
    path: str
    """Where in the arguments, such as `items[0].id`; empty for the whole."""
    keyword: str
    """The schema keyword that failed."""
    message: str
    value: Any

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class Schema:
    """Raises `ValueError` when it cannot judge: the schema is broken or needs another document."""

    def __init__(self, schema: Json) -> None:
        self._validator = _compile(json.dumps(schema))

    def problems(self, arguments: Any) -> list[Problem]:
        if self._validator.is_valid(arguments):
            return []
        return [_problem(error) for error in self._validator.iter_errors(arguments)]


def schema_problems(schema: Json, arguments: Any) -> list[str]:
    """Raises `ValueError` if the schema is broken or refers to another document."""
    return [str(problem) for problem in Schema(schema).problems(arguments)]


@lru_cache(maxsize=1024)
def _compile(schema: str) -> "Validator":
    from jsonschema_rs import FancyRegexOptions, validator_for

    patterns = FancyRegexOptions(backtrack_limit=_MOST_BACKTRACKING)
    return validator_for(json.loads(schema), offline=True, validate_formats=False, pattern_options=patterns)


def _problem(error: "ValidationError") -> Problem:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.instance_path)
    message = error.message
    if len(message) > 160:  # it opens with the value, and ends with the reason
        message = f"{message[:70]}…{message[-80:]}"
    return Problem(path.removeprefix("."), error.kind.name, one_line(message, 160), error.instance)
