"""Which rules run, and with which options."""

import hashlib
import importlib
import json
import pkgutil
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from tracer.rules.base import Rule


@cache
def all_rules() -> dict[str, type[Rule]]:
    """A rule is registered by being defined in a module of this package."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"tracer.rules.{module.name}")
    return {rule.name: rule for rule in sorted(Rule.__subclasses__(), key=lambda rule: rule.name)}


@dataclass(frozen=True)
class Settings:
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    options: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def find(cls, folder: Path | None = None) -> "Settings":
        """The settings in force in a folder, by default the current one."""
        return cls()

    @cached_property
    def rules(self) -> list[type[Rule]]:
        chosen = all_rules() if self.select is None else self.select
        return [all_rules()[name] for name in chosen if name not in self.ignore]

    @cached_property
    def key(self) -> str:
        """Differs whenever the findings could."""
        facts = [[(rule.name, rule.version) for rule in self.rules], self.options]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]
