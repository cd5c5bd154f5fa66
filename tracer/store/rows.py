"""The model to table rows, and back."""

import json
from collections.abc import Mapping
from typing import Any

from tracer.model import STEP_TYPES, Call, Decision, Exchanged, Finding, Json, Result, Row, Run, Setup, Step, Usage
from tracer.store.content import MARK, Packer, Unpacker, dump, storable
from tracer.store.schema import LAST_PLACE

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
_DEFAULTS = {
    kind: {
        name: f.get_default(call_default_factory=True)
        for name, f in fields.items()
        if f.default_factory in (None, list)
    }
    for kind, fields in ((kind, step_type.model_fields) for kind, step_type in STEP_TYPES.items())
}


def _cell(value: Any) -> Any:
    return storable(value) if isinstance(value, str) else value


def header_row(run: Run) -> Json:
    row = {name: _cell(getattr(run, name)) for name in HEADER}
    return {**row, **vars(run.usage), "tags": dump(run.tags)}


def header_of(row: Mapping[str, Any]) -> Json:
    fields = {name: row[name] for name in HEADER}
    return {**fields, "tags": json.loads(row["tags"]), "usage": {name: row[name] for name in USAGE}}


def step_row(step: Step, packer: Packer) -> tuple[Any, ...]:
    fields = dict(vars(step))
    del fields["index"]
    arguments = None
    if isinstance(step, Call):
        fields["call"] = fields.pop("id")
        packed = packer.arguments(fields.pop("arguments"))
        arguments = packed if isinstance(packed, str) and packed.startswith(MARK) else dump(packed)
    if isinstance(step, Call | Result):
        del fields["name"]
    own = [_cell(fields.pop(name, None)) for name in _OWN]
    usage = vars(fields.pop("usage")).values() if "usage" in fields else _NO_USAGE
    row = Row.of(step)
    return (*own, *usage, _cell(row.label), row.summary, arguments, dump(_rest(step, fields, packer)))


def _rest(step: Step, fields: Json, packer: Packer) -> Json:
    rest = {name: value for name, value in fields.items() if value != _DEFAULTS[step.kind].get(name)}
    if isinstance(step, Exchanged):
        rest = {name: packer.pack(value) if isinstance(value, str) else value for name, value in rest.items()}
        request = {name: value for name, value in vars(step.request).items() if value is not None}
        rest["request"] = {
            **request,
            "params": packer.params(step.request.params),
            "headers": packer.whole(step.request.headers, longest=40),
        }
        rest["content"] = packer.whole(step.content, _LARGE)
    elif isinstance(step, Setup):
        tools = None if step.tools is None else [tool.model_dump(exclude_none=True) for tool in step.tools]
        rest.update(system=packer.pack(step.system), tools=packer.document(tools))
        packer.first_tools = packer.first_tools or rest["tools"] or None
    elif isinstance(step, Decision):
        # The view reads these fields as they stand, which rules out references, and arguments that hold NaN.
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
    return Finding(**{**fields, "calls": json.loads(fields["calls"]), "evidence": json.loads(fields["evidence"])})
