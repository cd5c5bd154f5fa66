"""The rules' manual, made from their docstrings. `python -m tracer.rules.manual docs/rules.md` writes it."""

import inspect
import json
import re
import sys
from pathlib import Path

from tracer.rules.base import Rule
from tracer.rules.registry import built_in_rules

_OPENING = """\
# Rules

<!-- Generated from the rules' docstrings: python -m tracer.rules.manual docs/rules.md -->

Rules need no model call, network or set-up. An error or a warning fails `tracer check` and a test; a note is advice.
`tracer rules NAME` prints one of these pages. [Checking runs](checking.md) says how to select, tune and add rules.
"""


def summary(rule: type[Rule]) -> str:
    return inspect.cleandoc(rule.__doc__ or "").partition("\n")[0]


def page(rule: type[Rule]) -> str:
    """In Markdown, with the options' defaults taken from the code."""
    parts = [f"# {rule.name}", inspect.cleandoc(rule.__doc__ or "This rule has no manual page.")]
    if rule.defaults:
        defaults = [f"{name} = {json.dumps(value, default=str)}" for name, value in rule.defaults.items()]
        parts += ["The defaults:", "\n".join(["```toml", f"[tool.tracer.rules.{rule.name}]", *defaults, "```"])]
    return "\n\n".join(parts) + "\n"


def manual() -> str:
    rules = built_in_rules().values()
    rows = [f"| [`{rule.name}`](#{rule.name}) | {rule.severity} | {summary(rule)} |\n" for rule in rules]
    table = "".join(["| rule | severity | flags |\n| --- | --- | --- |\n", *rows])
    return "\n".join([_OPENING, table, *(re.sub(r"(?m)^#(?=#* )", "##", page(rule)) for rule in rules)])


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(manual(), encoding="utf-8")
