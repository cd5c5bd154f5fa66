"""Which rules run, and with which options: `[tool.tracer]` in pyproject.toml."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracer.errors import TracerError
from tracer.rules.registry import all_rules, code_digest, unknown

if TYPE_CHECKING:
    from tracer.rules.base import Rule

_KEYS: dict[str, Any] = {"select": [], "ignore": [], "known_ids": [], "rules": {}}


@dataclass(frozen=True)
class Settings:
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By rule."""
    origin: str = "Settings"
    """Where they came from, for error messages."""

    @classmethod
    def find(cls, folder: Path | None = None) -> "Settings":
        """Those of the nearest pyproject.toml that has any, from a folder (by default the current one) upward."""
        folder = (folder or Path()).absolute()
        for each in (folder, *folder.parents):
            if (table := _read(path := each / "pyproject.toml")) is not None:
                return cls._of(table, f"{path}, [tool.tracer]")
        return cls()

    @classmethod
    def _of(cls, table: Any, origin: str) -> "Settings":
        _validate(table, _KEYS, "setting", origin)
        options = table.get("rules", {})
        for name, values in options.items():
            _expect(name, values, {}, origin)
        if patterns := table.get("known_ids"):
            own = options.setdefault("invented-id", {})
            _expect("known_ids", own.setdefault("known_ids", []), [], origin)
            own["known_ids"] += patterns
        select = tuple(table["select"]) if "select" in table else None
        return cls(select, tuple(table.get("ignore", ())), options, origin)

    @cached_property
    def rules(self) -> "list[type[Rule]]":
        """Imports the rules. Raises `TracerError` if a rule or option is mistyped."""
        known = all_rules()
        for name in (*(self.select or ()), *self.ignore, *self.options):
            if name not in known:
                raise TracerError(f"{self.origin}: {unknown('rule', name, known)}")
        for name, values in self.options.items():
            _validate(values, known[name].defaults, f"{name} option", self.origin)
        for pattern in self.options.get("invented-id", {}).get("known_ids", ()):
            try:
                re.compile(pattern)
            except re.error as error:
                raise TracerError(f"{self.origin}: known_ids has a bad pattern, {pattern!r}: {error}.") from error
        chosen = known if self.select is None else self.select
        return [rule for name, rule in known.items() if name in chosen and name not in self.ignore]

    @cached_property
    def key(self) -> str:
        """Differs whenever the findings could. It is cheap, since it imports no rule."""
        facts = json.dumps([code_digest(), self.select, self.ignore, self.options], sort_keys=True, default=str)
        return hashlib.sha256(facts.encode()).hexdigest()[:12]


def _read(path: Path) -> Any:
    try:
        data = path.read_bytes() if path.is_file() else b""
        if b"tracer" not in data:
            return None
        import tomllib

        return tomllib.loads(data.decode("utf-8-sig")).get("tool", {}).get("tracer")
    except (OSError, ValueError, RecursionError) as error:
        raise TracerError(f"Cannot read {path}: {error}") from error


def _validate(values: Any, defaults: dict[str, Any], kind: str, origin: str) -> None:
    _expect("it", values, {}, origin)
    for name, value in values.items():
        if name not in defaults:
            raise TracerError(f"{origin}: {unknown(kind, name, defaults)}")
        _expect(name, value, defaults[name], origin)


def _expect(name: str, value: Any, like: Any, origin: str) -> None:
    """A value must be of the same sort as its default."""
    if isinstance(like, bool):
        wanted, fits = "true or false", isinstance(value, bool)
    elif isinstance(like, int):
        wanted, fits = "a whole number, 0 or more", type(value) is int and value >= 0
    elif isinstance(like, float):
        wanted, fits = "a number, 0 or more", type(value) in (int, float) and value >= 0
    elif isinstance(like, list | tuple) and all(isinstance(each, str) for each in like):
        wanted = "a list of strings"
        fits = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    elif isinstance(like, dict):
        wanted, fits = "a table", isinstance(value, dict)
    else:
        wanted, fits = "a string", isinstance(value, str) or not isinstance(like, str)
    if not fits:
        raise TracerError(f"{origin}: {name} must be {wanted}, not {value!r}.")
