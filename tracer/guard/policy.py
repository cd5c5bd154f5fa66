"""The policy file, read once and strictly."""

import importlib
import os
import sys
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tracer.errors import TracerError
from tracer.rules import Settings
from tracer.rules.registry import rule_named

Tier = Literal["read", "write", "irreversible"]
Stance = Literal["allow", "ask", "deny"]
STRICTNESS = ("allow", "modify", "ask", "deny")
LARGEST_POLICY = 2**20
PAGER = "tracer_read_more"
"""The guarded loop's own tool, which reads the rest of a capped result."""


def did_you_mean(word: str, known: list[str]) -> str:
    return "".join(f" Did you mean {near}?" for near in get_close_matches(word, known, 1))


def plain_name(name: str) -> str:
    """OpenAI puts a deferred tool in a namespace of its own name."""
    namespace, _, member = name.partition(".")
    return member if member == namespace else name


def _function(value: Any, info: ValidationInfo) -> Any:
    """`module:function`, from beside the policy file, the current folder or an installed package."""
    if not isinstance(value, str):
        return value
    module, _, name = value.partition(":")
    if not (module and name):
        raise ValueError(f"{value!r} is not of the form module:function")
    folders = [str(info.context), os.getcwd()]
    sys.path[:0] = folders
    try:
        importlib.invalidate_caches()
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise ValueError(f"cannot load {value} ({type(error).__name__}: {error})") from error
    finally:
        for folder in folders:
            sys.path.remove(folder)


def _folder(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path):
        raise ValueError("a folder is a string")
    return Path(os.path.realpath(Path(str(info.context), os.path.expanduser(value))))


Function = Annotated[Callable[..., Any], BeforeValidator(_function)]
Count = Annotated[int, Field(gt=0)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        known = list(cls.model_fields)
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                hint = did_you_mean(str(key), known) or f" The keys are {', '.join(known)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return table


class Limits(_Table):
    turns: Count | None = None
    tokens: Count | None = None
    cost_usd: Amount | None = None
    seconds: Amount | None = None
    repeats: Count | None = None
    """How often one tool may be called with the same arguments."""
    result_tokens: Count | None = None


class Tiers(_Table):
    read: Stance = "allow"
    write: Stance = "allow"
    irreversible: Stance = "ask"


class ToolPolicy(_Table):
    tier: Tier | None = None
    ids: list[str] = Field(default_factory=list)
    after: list[str] = Field(default_factory=list)
    paths: dict[str, Annotated[Path, BeforeValidator(_folder)]] = Field(default_factory=dict)
    check: Function | None = None
    plan: Function | None = None
    """(call, run so far) -> what the call will do, in words for the person who is asked."""
    repeats: Count | None = None
    concurrency: Count | None = None
    cache: bool = False

    @model_validator(mode="after")
    def _only_reads_are_cached(self) -> Self:
        if self.cache and self.tier != "read":
            raise ValueError('cache needs tier = "read"')
        return self


_UNLISTED, _PAGER = ToolPolicy(), ToolPolicy(tier="read")


class Policy(_Table):
    limits: Limits = Limits()
    tiers: Tiers = Tiers()
    rules: dict[str, Stance] = Field(default_factory=dict)
    phases: dict[str, list[str]] = Field(default_factory=dict)
    tools: dict[str, ToolPolicy] = Field(default_factory=dict)

    @classmethod
    def load(cls, source: "PolicySource") -> "Policy":
        """From a TOML file, or from a dict of the same shape, in which `check` and `plan` may be functions."""
        if isinstance(source, Policy):
            return source
        if isinstance(source, Mapping):
            where, folder, table = "The policy", Path.cwd(), dict(source)
        else:
            where, folder, table = os.fspath(source), Path(source).absolute().parent, _read(Path(source))
        try:
            policy = cls.model_validate(table, context=folder)
        except ValidationError as error:
            raise TracerError("\n".join(f"{where}: {_explain(each)}" for each in error.errors())) from None
        policy.settings.rules  # noqa: B018 (read now, so that a later change on disk cannot alter the policy)
        return policy

    @field_validator("rules")
    @classmethod
    def _known_rules(cls, rules: dict[str, Stance]) -> dict[str, Stance]:
        for name in rules:
            try:
                rule_named(name)
            except TracerError as error:
                raise ValueError(str(error)) from None
        return rules

    @model_validator(mode="after")
    def _known_tools(self) -> Self:
        """A name that is almost a listed tool's is a slip, which would deny calls for no visible reason."""
        lists = {f"phases.{name}": tools for name, tools in self.phases.items()}
        lists |= {f"tools.{name}.after": tool.after for name, tool in self.tools.items()}
        for place, names in lists.items():
            for name in names:
                if name not in self.tools and (near := get_close_matches(name, self.tools, 1, cutoff=0.9)):
                    raise ValueError(f"{place}: {name!r} is not under [tools]. Did you mean {near[0]}?")
        return self

    @cached_property
    def settings(self) -> Settings:
        return settings_for([name for name, stance in self.rules.items() if stance != "allow"])

    def tool(self, name: str) -> ToolPolicy:
        return self.tools.get(plain_name(name), _PAGER if name == PAGER else _UNLISTED)

    def stance(self, name: str) -> tuple[Stance, str]:
        """What the tiers say of a tool, and why."""
        stances: dict[str, Stance] = vars(self.tiers)
        if tier := self.tool(name).tier:
            return stances[tier], f"{name} has the tier {tier}"
        return max(stances.values(), key=STRICTNESS.index), f"{name} is not given a tier, so it has the strictest"


PolicySource = Policy | Mapping[str, Any] | str | os.PathLike[str]


def settings_for(rules: list[str]) -> Settings:
    """These rules, with the project's options, even if the project ignores them when it checks."""
    return replace(Settings.find(), select=tuple(rules), ignore=())


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_POLICY:
            raise TracerError(f"{path} is over {LARGEST_POLICY >> 20} MB, which is too large for a policy.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TracerError(f"Cannot read the policy {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise TracerError(f"{path} is not valid TOML in UTF-8: {error}") from None


def _explain(error: Any) -> str:
    place, problem = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
    if error["type"] in ("model_type", "dict_type"):
        problem = "Input should be a table"
    got = "" if error["type"] == "value_error" else f", not {error['input']!r}"
    return f"{place}: {problem}{got}" if place else str(problem)
