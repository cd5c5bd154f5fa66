import json
from collections.abc import Iterator
from typing import Any

from tracer.analysis.ledger_cache import first_difference
from tracer.model import Evidence, Json, Setup, Tool
from tracer.rules.base import Rule
from tracer.rules.checker import Checker

_MOST_SHOWN = 6


class ToolDrift(Rule):
    """A tool whose contract changed while its name stayed the same.

    ## What it flags

    A tool whose description or schema differs from what it was earlier in the run, or from the run before it with
    the same name. The note lists what changed. Tools that are only added, removed or reordered are not flagged.

    For a run in a file, "the run before" is the last one of that name among the files given to `tracer check`.

    ## Why it matters

    Within a run, the history shows calls under the old contract, and the model copies them. Between runs, a changed
    definition is the first suspect when behaviour changes, above all when it comes from a server that you do not run.

    ## Example

        yesterday: issue_refund(order_id, amount)
        today:     issue_refund(order_id, amount_cents)

    ## How to fix it

    Keep definitions fixed for the length of a run, and keep dates and other changing text out of them. Pin the
    version of tool servers. If you made the change yourself, there is nothing to fix.
    """

    name = "tool-drift"
    severity = "note"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.known: dict[str, tuple[Tool, int | None]] = {}
        """Each with the step that last defined it, or `None` if the earlier run did."""
        if (earlier := checker.earlier) and (index := earlier.steps.seek(0, kinds=("setup",))) is not None:
            setup = earlier.steps[index]
            if isinstance(setup, Setup):
                self.known = {tool.name: (tool, None) for tool in setup.tools or ()}

    def on_setup(self, setup: Setup) -> None:
        # Some sources give only a tool's name.
        for tool in {tool.name: tool for tool in setup.tools or () if tool.description or tool.input_schema}.values():
            old, step = self.known.get(tool.name, (tool, None))
            self.known[tool.name] = tool, setup.index
            if old is not tool and (changes := list(_changes(old, tool))):
                earlier = self.checker.earlier
                since = f"since run {earlier.id}" if step is None and earlier else "during the run"
                self.report(
                    setup,
                    f"The definition of {tool.name} changed {since}.",
                    "If you did not mean the change, pin the tool's definition or its server's version.",
                    value=tool.name,
                    evidence=[Evidence(text=change, step=step) for change in changes[:_MOST_SHOWN]],
                    group=(tool.name, since),
                )


def _changes(old: Tool, new: Tool) -> Iterator[str]:
    if old.input_schema is not None and new.input_schema is not None and old.input_schema != new.input_schema:
        yield from _schema_changes(old.input_schema, new.input_schema)
    if old.description != new.description and (old.description or old.input_schema):
        yield f"The description changed {first_difference(old.description or '', new.description or '')}."


def _schema_changes(old: Json, new: Json) -> Iterator[str]:
    before, after = _part(old, "properties", dict), _part(new, "properties", dict)
    was_required, is_required = _part(old, "required", list), _part(new, "required", list)
    for name in {**before, **after}:
        if name not in after:
            yield f"The parameter {name} was removed."
        elif name not in before:
            yield f"The {'required' if name in is_required else 'optional'} parameter {name} was added."
        else:
            if (name in was_required) != (name in is_required):
                yield f"The parameter {name} became {'required' if name in is_required else 'optional'}."
            if before[name] != after[name]:
                yield f"The parameter {name} changed {_difference(before[name], after[name])}."
    rest = [{key: each for key, each in side.items() if key not in ("properties", "required")} for side in (old, new)]
    if rest[0] != rest[1]:
        yield f"The schema changed {_difference(*rest)}."


def _difference(old: Any, new: Any) -> str:
    if isinstance(old, dict) and isinstance(new, dict):
        keyword = next(key for key in {**old, **new} if key not in old or key not in new or old[key] != new[key])
        if keyword not in old or keyword not in new:
            return (
                f"by {'gaining' if keyword in new else 'losing'} {keyword} {json.dumps({**old, **new}[keyword])[:80]}"
            )
        return f"its {keyword} {_difference(old[keyword], new[keyword])}"
    return first_difference(*(each if isinstance(each, str) else json.dumps(each) for each in (old, new)))


def _part(schema: Json, keyword: str, kind: type) -> Any:
    return schema[keyword] if isinstance(schema.get(keyword), kind) else kind()
