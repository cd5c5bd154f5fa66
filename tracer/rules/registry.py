"""Finding the rules: ours by being defined in a module of this package, others' by an entry point."""

import hashlib
import importlib
import inspect
import pkgutil
from collections.abc import Collection
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from tracer.errors import TracerError

if TYPE_CHECKING:
    from tracer.rules.base import Rule

ENTRY_POINTS = "tracer.rules"
_HERE = Path(__file__).parent


@cache
def built_in_rules() -> "dict[str, type[Rule]]":
    modules = [importlib.import_module(f"tracer.rules.{each.name}") for each in pkgutil.iter_modules([str(_HERE)])]
    rules = [each for module in modules for each in vars(module).values() if _is_rule(each)]
    return {rule.name: rule for rule in sorted(rules, key=lambda rule: rule.name)}


@cache
def all_rules() -> "dict[str, type[Rule]]":
    rules = dict(built_in_rules())
    for rule, _ in _plugins():
        if rules.setdefault(rule.name, rule) is not rule:
            raise TracerError(f"{rule.__module__}.{rule.__name__} takes the name of another rule, {rule.name!r}.")
    return dict(sorted(rules.items()))


def rule_named(name: str) -> "type[Rule]":
    if name not in all_rules():
        raise TracerError(f"{unknown('rule', name, all_rules())} See `tracer rules`.")
    return all_rules()[name]


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    """A sentence for a mistyped name."""
    from difflib import get_close_matches

    if close := get_close_matches(name, known, n=1):
        return f"There is no {kind} {name!r}. Did you mean {close[0]!r}?"
    return f"There is no {kind} {name!r}. The choices are: {', '.join(known) or 'none'}."


@cache
def code_digest() -> str:
    """Changes with the code of any rule or analysis. Our own rules are read, not imported."""
    digest = hashlib.sha256()
    for path in sorted(path for folder in (_HERE, _HERE.parent / "analysis") for path in folder.rglob("*.py")):
        digest.update(path.read_bytes())
    for rule, version in _plugins():
        digest.update(f"{rule.name} {version}".encode() + Path(inspect.getfile(rule)).read_bytes())
    return digest.hexdigest()


@cache
def _plugins() -> "list[tuple[type[Rule], str]]":
    """Each with the version of its package."""
    found = []
    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.value):
        try:
            rule = entry.load()
        except Exception as error:
            raise TracerError(f"Cannot load the rule {entry.name} from {entry.value}: {error!r}") from error
        if not _is_rule(rule):
            raise TracerError(f"The entry point {entry.value} is not a subclass of tracer.Rule with a `name`.")
        found.append((rule, entry.dist.version if entry.dist else ""))
    return found


def _is_rule(thing: object) -> bool:
    from tracer.rules.base import Rule

    return isinstance(thing, type) and issubclass(thing, Rule) and hasattr(thing, "name")
