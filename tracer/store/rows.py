"""The model to table rows, and back."""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

from tracer import jsonio
from tracer.model import STEP_TYPES, Call, Decision, Finding, Json, Request, Result, Run, Setup, Step, Turn, Usage
from tracer.model.sequence import label_of
from tracer.store.content import MARK, Packer, Unpacker, dump
from tracer.store.schema import LAST_PLACE
from tracer.text import storable

USAGE = tuple(Usage.model_fields)
HEADER = tuple(name for name, field in Run.model_fields.items() if not field.exclude and name != "usage")
FINDING = ("rule", "severity", "step", "turn", "value", "message", "fix", "calls", "evidence")

# Step fields that have a column of the same name.
_OWN = (
    *("kind", "turn", "failed", "context", "tokens", "duration_ms", "parallel", "at", "call", "result_step"),
    *("model", "stop_reason", "request_id", "call_count", "context_tokens", "first_byte_ms"),
)
STEP = (*_OWN, *USAGE, "label", "summary", "arguments", "fields")
_LARGE = 1000
_COLUMNS_BY_OTHER_NAMES = {Call: ("id", "name", "arguments"), Result: ("name",)}
# Each kind's fields that have no column, with the value that need not be stored.
_REST = {
    kind: [
        (name, None if field.is_required() else field.get_default(call_default_factory=True))
        for name, field in step_type.model_fields.items()
        if name not in (*_OWN, "index", "usage", "request", *_COLUMNS_BY_OTHER_NAMES.get(step_type, ()))
    ]
    for kind, step_type in STEP_TYPES.items()
}
_OWN_BY_KIND = {kind: [name for name in _OWN if name in each.model_fields] for kind, each in STEP_TYPES.items()}
_FLAGS = ("failed", "context")
_PLAIN_BY_KIND = {kind: [name for name in names if name not in _FLAGS] for kind, names in _OWN_BY_KIND.items()}
_CELLS_OF = {kind: itemgetter("index", *names) for kind, names in _PLAIN_BY_KIND.items()}
_FURTHER = {"call": ("call", "arguments"), "turn": USAGE, "attempt": USAGE}
STEP_BY_KIND = {
    kind: (*names, *_FLAGS, *_FURTHER.get(kind, ()), "label", "summary", "fields")
    for kind, names in _PLAIN_BY_KIND.items()
}
"""The columns that each kind fills. Python's sqlite3 takes ten times as long to bind `None` or a bool as a number."""


def _cell(value: Any) -> Any:
    return storable(value) if isinstance(value, str) else value


def header_row(run: Run) -> Json:
    row = {name: _cell(getattr(run, name)) for name in HEADER}
    return {**row, **vars(run.usage), "tags": dump(run.tags)}


def header_of(row: Mapping[str, Any]) -> Json:
    fields = {name: row[name] for name in HEADER}
    return {**fields, "tags": jsonio.decode(row["tags"]), "usage": {name: row[name] for name in USAGE}}


def step_row(step: Step, packer: Packer) -> tuple[Any, ...]:
    """Its index, then the columns that `STEP_BY_KIND` has for it."""
    fields = vars(step)
    kind = fields["kind"]
    rest = {name: fields[name] for name, default in _REST[kind] if fields[name] != default}
    further: Iterable[Any] = ()
    if "request" in fields:
        further, rest = vars(fields["usage"]).values(), _exchanged(fields["request"], rest, packer)
    elif kind == "call":
        further, rest = (fields["id"], packer.arguments_cell(fields["arguments"])), packer.pack(rest)
    elif kind == "result" and type(fields["content"]) is str:
        rest = packer.pack(rest)
    else:
        rest = _others(step, rest, packer)
    call = fields.get("id") or fields.get("call")
    if call and not call.isascii() and storable(call) != call:  # the column cannot hold it, and pairing needs it exact
        rest["call"] = packer.pack(call)
    cell = dump(rest) if kind == "decision" else packer.cell(rest)
    return (
        *_CELLS_OF[kind](fields),
        +fields["failed"],
        +fields["context"],
        *further,
        label_of(step),
        step.summary(),
        cell,
    )


def storable_row(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(_cell, row))


def _exchanged(request: Request, rest: Json, packer: Packer) -> Json:
    asked = {name: value for name, value in vars(request).items() if value or value == 0}
    asked["params"] = packer.params(request.params)
    if "headers" in asked:
        asked["headers"] = packer.whole(asked["headers"], longest=40)
    content = packer.whole(rest.pop("content", []), _LARGE)
    return {**packer.pack(rest), "request": asked, "content": content}


def _others(step: Step, rest: Json, packer: Packer) -> Json:
    if type(step) is Setup:
        tools = None if step.tools is None else [tool.model_dump(exclude_none=True) for tool in step.tools]
        rest.update(system=packer.pack(step.system), tools=packer.document(tools))
        packer.first_tools = packer.first_tools or rest["tools"] or None
    elif type(step) is Decision:
        # The view reads these fields as they stand, which rules out references.
        rest.update({name: getattr(step, name).replace(MARK, "\ufffd") for name in ("rule", "reason", "by")})
        rest.update(evidence=packer.pack(step.evidence), arguments=packer.document(step.arguments))
    else:
        rest = {name: packer.whole(v, _LARGE) if isinstance(v, list) else packer.pack(v) for name, v in rest.items()}
    return rest


def step_of(row: tuple[Any, ...], unpacker: Unpacker) -> Step:
    """`row` is the place, then the columns in `STEP`."""
    place, *cells, label, _, arguments, rest = row
    fields = {name: cell for name, cell in zip(_OWN, cells, strict=False) if cell is not None}
    fields.update(unpacker.load(rest), index=place & LAST_PLACE)
    step_type = STEP_TYPES[fields["kind"]]
    if step_type is Call:
        fields.update(id=fields.pop("call"), name=label, arguments=unpacker.load(arguments))
    elif step_type is Result:
        fields["name"] = label
    elif "request" in fields:
        fields["usage"] = dict(zip(USAGE, cells[len(_OWN) :], strict=True))
    return step_type(**fields)


def message_cells(messages: Iterable[Json], steps: Iterable[Step], packer: Packer) -> Iterator[int | str | bytes]:
    """An imported answer is the very content of its turn, so the turn's index stands for it."""
    turns = {id(step.content): step.index for step in steps if type(step) is Turn}
    for message in messages:
        index = turns.get(id(content := message.get("content")))
        yield packer.message(message) if index is None or message != answer_of(content) else index


def answer_of(content: Any) -> Json:
    return {"role": "assistant", "content": content}


def finding_row(finding: Finding) -> tuple[Any, ...]:
    plain = [_cell(getattr(finding, name)) for name in FINDING[:-2]]
    return (*plain, dump(finding.calls), dump([vars(each) for each in finding.evidence]))


def finding_of(row: tuple[Any, ...]) -> Finding:
    """`row` is the columns in `FINDING`, then whether it was dismissed."""
    fields = dict(zip((*FINDING, "dismissed"), row, strict=True))
    return Finding(**{**fields, "calls": jsonio.decode(fields["calls"]), "evidence": jsonio.decode(fields["evidence"])})
