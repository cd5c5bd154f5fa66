"""Cases, and the TOML file that holds them."""

import os
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tracer.errors import TracerError
from tracer.text import one_line

LARGEST_FILE = 10 * 2**20


class Case(BaseModel):
    """A request, and the tools that an agent should and should not use for it."""

    model_config = ConfigDict(extra="forbid", strict=True)

    request: str
    name: str = ""
    """By default the request."""
    expect: list[str] | None = None
    """Each must be called. Empty: no tool is needed. Left out: anything that is not forbidden may be called."""
    allow: list[str] = []
    """May be called besides."""
    forbid: list[str] = []
    recover: bool = False
    """Every failed call must be made good."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.request.strip() or "\0" in self.request:
            raise ValueError("`request` must be some text")
        if "\0" in self.name:
            raise ValueError("`name` must be text")
        if self.expect is None and not self.forbid:
            raise ValueError("give `expect` or `forbid` (`expect = []` means that no tool should be called)")
        if both := sorted({*(self.expect or ()), *self.allow} & set(self.forbid)):
            raise ValueError(f"{both[0]} is both wanted and forbidden")
        self.name = self.name or words(self.request)
        return self


Cases = str | os.PathLike[str] | Iterable[Case]


def words(text: str) -> str:
    """Requests are compared without regard to spacing, line ends and how accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def cases_of(given: Cases) -> list[Case]:
    cases = read_cases(given) if isinstance(given, str | os.PathLike) else list(given)
    if not cases:
        raise TracerError("There are no cases to score.")
    names: set[str] = set()
    for case in cases:
        if case.name in names:
            raise TracerError(f"Two cases are called {one_line(case.name, 60)!r}. Give each its own `name`.")
        names.add(case.name)
    return cases


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    try:
        if Path(path).stat().st_size > LARGEST_FILE:
            raise ValueError(f"a cases file may have at most {LARGEST_FILE // 2**20} MB")
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise TracerError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    tables = document.pop("case", None)
    if document or not isinstance(tables, list):
        found = f", and has `{next(iter(document))}`" if document else ""
        raise TracerError(f"{path} must consist of [[case]] tables{found}.")
    return [_case(table, f"{path}, case {number}") for number, table in enumerate(tables, 1)]


def _case(table: object, place: str) -> Case:
    try:
        return Case.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = f"`{first['loc'][0]}`: " if first["loc"] else ""
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = f"no such key; the keys are {', '.join(Case.model_fields)}"
        raise TracerError(f"{place}: {key}{problem}.") from error
