"""The model to table rows, and back."""

from collections.abc import Mapping
from typing import Any

from tracer import jsonio
from tracer.model import STEP_TYPES, Call, Decision, Exchanged, Finding, Json, Result, Run, Setup, Step, Usage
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
_NO_USAGE = (None,) * len(USAGE)
_LARGE = 1000
_TEXT_COLUMNS = [STEP.index(name) for name in ("call", "model", "stop_reason", "request_id", "label")]
_COLUMNS_BY_OTHER_NAMES = {Call: ("id", "name", "arguments"), Result: ("name",)}
# Each kind's fields that have no column, with the value that need not be stored.
_REST = {
    kind: {
        name: None if field.is_required() else field.get_default(call_default_factory=True)
        for name, field in step_type.model_fields.items()
        if name not in (*_OWN, "index", "usage", *_COLUMNS_BY_OTHER_NAMES.get(step_type, ()))
    }
    for kind, step_type in STEP_TYPES.items()
}


def _cell(value: Any) -> Any:
    return storable(value) if isinstance(value, str) else value


def header_row(run: Run) -> Json:
    row = {name: _cell(getattr(run, name)) for name in HEADER}
    return {**row, **vars(run.usage), "tags": dump(run.tags)}


def header_of(row: Mapping[str, Any]) -> Json:
    fields = {name: row[name] for name in HEADER}
    return {**fields, "tags": jsonio.decode(row["tags"]), "usage": {name: row[name] for name in USAGE}}


def step_row(step: Step, packer: Packer) -> list[Any]:
    """The columns in `STEP`."""
    fields, arguments = vars(step), None
    if isinstance(step, Call):
        fields = {**fields, "call": step.id}
        packed = packer.arguments(step.arguments)
        arguments = packed if isinstance(packed, str) and packed.startswith(MARK) else dump(packed)
    usage = vars(fields["usage"]).values() if "usage" in fields else _NO_USAGE
    others = _rest(step, packer)
    if (call := fields.get("call")) and storable(call) != call:  # the column cannot hold it, and pairing needs it exact
        others["call"] = packer.pack(call)
    rest = (dump if isinstance(step, Decision) else packer.cell)(others)
    row: list[Any] = [*map(fields.get, _OWN), *usage, label_of(step), step.summary(), arguments, rest]
    for column in _TEXT_COLUMNS:
        if (text := row[column]) is not None and not text.isascii():
            row[column] = storable(text)
    return row


def _rest(step: Step, packer: Packer) -> Json:
    fields = vars(step)
    rest = {name: fields[name] for name, default in _REST[step.kind].items() if fields[name] != default}
    if isinstance(step, Exchanged):
        request = {name: value for name, value in vars(rest.pop("request")).items() if value or value == 0}
        request["params"] = packer.params(step.request.params)
        if "headers" in request:
            request["headers"] = packer.whole(request["headers"], longest=40)
        content = packer.whole(rest.pop("content", []), _LARGE)
        rest = {**packer.pack(rest), "request": request, "content": content}
    elif isinstance(step, Setup):
        tools = None if step.tools is None else [tool.model_dump(exclude_none=True) for tool in step.tools]
        rest.update(system=packer.pack(step.system), tools=packer.document(tools))
        packer.first_tools = packer.first_tools or rest["tools"] or None
    elif isinstance(step, Decision):
        # The view reads these fields as they stand, which rules out references.
        rest.update({name: fields[name].replace(MARK, "\ufffd") for name in ("rule", "reason", "by")})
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


def finding_row(finding: Finding) -> tuple[Any, ...]:
    plain = [_cell(getattr(finding, name)) for name in FINDING[:-2]]
    return (*plain, dump(finding.calls), dump([vars(each) for each in finding.evidence]))


def finding_of(row: tuple[Any, ...]) -> Finding:
    """`row` is the columns in `FINDING`, then whether it was dismissed."""
    fields = dict(zip((*FINDING, "dismissed"), row, strict=True))
    return Finding(**{**fields, "calls": jsonio.decode(fields["calls"]), "evidence": jsonio.decode(fields["evidence"])})
