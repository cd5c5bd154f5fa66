"""The model to table rows, and back."""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

from msgspec.structs import asdict

from tracer import jsonio
from tracer.model import STEP_TYPES, Call, Decision, Finding, Json, Request, Result, Run, Setup, Step, Usage
from tracer.model.sequence import LABELS
from tracer.store.content import MARK, Packer, Unpacker, dump
from tracer.store.schema import LAST_PLACE
from tracer.store.sparse import Sparse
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
_SAID = ("turn", "result")
_COLUMNS_BY_OTHER_NAMES = {Call: ("id", "name", "arguments"), Result: ("name",)}
_REST = {
    kind: Sparse.of(each, without=(*_OWN, "index", "usage", *_COLUMNS_BY_OTHER_NAMES.get(each, ())))
    for kind, each in STEP_TYPES.items()
}
"""Each kind's fields that have no column."""
_REST["decision"] = _REST["decision"]._replace(texts=())  # a view reads them, so they cannot be references
_REQUEST = Sparse.of(Request)
_OWN_BY_KIND = {kind: [name for name in _OWN if name in each.model_fields] for kind, each in STEP_TYPES.items()}
_FLAGS = ("failed", "context")
_PLAIN_BY_KIND = {kind: [name for name in names if name not in _FLAGS] for kind, names in _OWN_BY_KIND.items()}
_CELLS_OF = {kind: itemgetter("index", *names) for kind, names in _PLAIN_BY_KIND.items()}
_figures_of = itemgetter(*USAGE)
_FURTHER = {"call": ("call", "arguments"), "turn": USAGE, "attempt": USAGE}
STEP_BY_KIND = {
    kind: (*names, *_FURTHER.get(kind, ()), *_FLAGS, "label", "summary", "fields")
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
    struct, values_of, texts = _REST[kind := fields["kind"]]
    rest, row, call = struct(*values_of(fields)), _CELLS_OF[kind](fields), fields.get("call")
    for name in texts:
        if (text := fields[name]) and type(text) is str:
            setattr(rest, name, packer.text(text))
    if kind == "call":
        row += (call := fields["id"]), packer.arguments_cell(fields["arguments"])
    elif "request" in fields:
        row += _figures_of(vars(fields["usage"]))
        rest.request, rest.content = _packed_request(rest.request, packer), packer.whole(rest.content, _LARGE)
    elif kind != "result" or type(rest.content) is not str:
        _pack_others(step, rest, packer)
    if call and not call.isascii() and storable(call) != call:  # the column cannot hold it, and pairing needs it exact
        rest = {**asdict(rest), "call": packer.text(call)}
    cell = _decision_cell(rest) if kind == "decision" else packer.cell(rest)
    return (*row, +fields["failed"], +fields["context"], fields.get(LABELS[kind]), step.summary(), cell)


def storable_row(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(_cell, row))


def _packed_request(request: Request, packer: Packer) -> Any:
    packed = _REQUEST.struct(*_REQUEST.values_of(vars(request)))
    packed.params = packer.params(packed.params)
    if packed.headers:
        packed.headers = packer.whole(packed.headers, longest=40)
    return packed


def _pack_others(step: Step, rest: Any, packer: Packer) -> None:
    if type(step) is Setup:
        tools = None if step.tools is None else [tool.model_dump(exclude_none=True) for tool in step.tools]
        rest.tools = packer.document(tools)
        packer.first_tools = packer.first_tools or rest.tools or None
    elif type(step) is Decision:
        rest.evidence, rest.arguments = packer.pack(step.evidence), packer.document(step.arguments)
    else:
        for name, value in asdict(rest).items():
            if isinstance(value, list):
                setattr(rest, name, packer.whole(value, _LARGE))


def _decision_cell(rest: Any) -> str:
    """A view reads it as it stands, so it has its defaults too, and text must not look like a reference."""
    fields = rest if isinstance(rest, dict) else asdict(rest)
    marked = [name for name in ("name", "rule", "reason", "by") if (fields[name] or "").startswith(MARK)]
    return dump(fields | {name: "\ufffd" + fields[name][1:] for name in marked})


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
    """Most imported messages are the very content of a turn or of a result, and then its index stands for them."""
    holders = {id(fields["content"]): fields for fields in map(vars, steps) if fields["kind"] in _SAID}
    for message in messages:
        holder = holders.get(id(content := message.get("content")))
        # To Python 1 equals True, but not to JSON.
        if holder is None and type(content) is list and content and type(block := content[0]) is dict:
            holder = holders.get(id(block.get("content"))) if type(block.get("is_error", True)) is bool else None
        yield holder["index"] if holder and message == message_of(holder) else packer.message(message)


def message_of(fields: Json) -> Json:
    """The plainest message that says a turn or a result with these fields."""
    if fields["kind"] == "turn":
        return {"role": "assistant", "content": fields["content"]}
    block = {"type": "tool_result", "tool_use_id": fields["call"], "content": fields["content"]}
    if fields["is_error"] is not None:
        block["is_error"] = fields["is_error"]
    return {"role": "user", "content": [block]}


def finding_row(finding: Finding) -> tuple[Any, ...]:
    plain = [_cell(getattr(finding, name)) for name in FINDING[:-2]]
    return (*plain, dump(finding.calls), dump([vars(each) for each in finding.evidence]))


def finding_of(row: tuple[Any, ...]) -> Finding:
    """`row` is the columns in `FINDING`, then whether it was dismissed."""
    fields = dict(zip((*FINDING, "dismissed"), row, strict=True))
    return Finding(**{**fields, "calls": jsonio.decode(fields["calls"]), "evidence": jsonio.decode(fields["evidence"])})
